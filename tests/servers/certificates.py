"""A certificate authority of the test's own, and a certificate for 127.0.0.1 that it has signed."""

import ssl
import subprocess
from pathlib import Path
from typing import NamedTuple

_SETTINGS = """
[req]
distinguished_name = name
[name]
[authority]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[server]
basicConstraints = CA:FALSE
extendedKeyUsage = serverAuth
subjectAltName = IP:127.0.0.1
authorityKeyIdentifier = keyid
"""


class Certificates(NamedTuple):
    """Holds the paths of three PEM files. A client trusts `authority`, and a server takes the other two."""

    authority: str
    certificate: str
    key: str

    def server_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key)
        return context


def make_certificates(folder):
    """Writes ca.crt, public.crt and private.key. MinIO looks for the last two names in its --certs-dir."""
    folder = Path(folder).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "openssl.cnf").write_text(_SETTINGS)
    for command in (
        "ecparam -name prime256v1 -genkey -noout -out ca.key",
        "ecparam -name prime256v1 -genkey -noout -out private.key",
        "req -config openssl.cnf -new -x509 -extensions authority -key ca.key -subj /CN=tests -days 2 -out ca.crt",
        "req -config openssl.cnf -new -key private.key -subj /CN=127.0.0.1 -out request.csr",
        "x509 -req -in request.csr -CA ca.crt -CAkey ca.key -set_serial 1 -days 2 -sha256"
        " -extfile openssl.cnf -extensions server -out public.crt",
    ):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    return Certificates(*(str(folder / name) for name in ("ca.crt", "public.crt", "private.key")))
