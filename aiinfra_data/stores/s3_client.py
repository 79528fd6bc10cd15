"""A boto3 client for one set of credentials, and the login that replaces it when they are renewed."""

import os
import threading
import time
from contextlib import suppress
from functools import cache
from typing import Any

from aiinfra_data.errors import StoreError, one_line
from aiinfra_data.stores import remote
from aiinfra_data.stores.s3_answers import parse_listing
from aiinfra_data.stores.s3_errors import CREDENTIALS, Standing, known_failures, refuse_page
from aiinfra_data.stores.s3_reading import RangeReader
from aiinfra_data.stores.s3_settings import ENDPOINT_EXAMPLE, Settings
from aiinfra_data.stores.s3_signing import Keys
from aiinfra_data.stores.s3_uploads import Uploader

_METADATA_ATTEMPTS = 3
_have_worked: set[str] = set()  # A forked worker inherits it, and so knows that there are credentials to be found.


class Client:
    """`reader` gets ranges, `uploader` puts objects, and `boto` makes all other requests."""

    def __init__(self, settings: Settings, session: Any) -> None:
        from botocore.config import Config

        self._credentials = None if settings.anon else session.get_credentials()
        arguments = _config_arguments(settings, is_anonymous=self._credentials is None)
        if not isinstance(arguments.get("signature_version") or "", str):  # It is botocore's UNSIGNED.
            self._credentials = None
        self.is_anonymous = self._credentials is None
        self.first_keys = self.keys()
        if not all((part or "").isprintable() for part in self.first_keys or ()):  # An HTTP error would quote it.
            raise StoreError("The S3 credentials hold a line break or another control character.", CREDENTIALS)
        verify = settings.verify
        if verify is None:
            verify = session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE") or True
        requester_pays = settings.requester_pays
        if requester_pays is None:
            requester_pays = os.environ.get("AWS_REQUEST_PAYER", "").lower() == "requester"
        checksums = "request_checksum_calculation"
        avoids_crc = (
            settings.config_kwargs.get(checksums) or session.get_config_variable(checksums)
        ).lower() == "when_required"
        try:
            self.boto = session.create_client(
                "s3",
                region_name=settings.region_name,
                endpoint_url=settings.endpoint_url,
                use_ssl=settings.use_ssl,
                verify=verify,
                config=Config(**arguments),
            )
        except ValueError as error:
            if "endpoint" not in str(error).lower():
                raise StoreError(f"An S3 setting is wrong: {error}", "Check region_name and config_kwargs.") from None
            raise StoreError("The S3 endpoint is not a URL.", ENDPOINT_EXAMPLE) from None
        self.reader = RangeReader(self.boto, verify)
        self.uploader = Uploader(self.boto, avoids_crc=avoids_crc)
        self.boto.meta.events.register("before-parse.s3", refuse_page)
        self.boto.meta.events.register("before-parse.s3.ListObjectsV2", parse_listing)
        if requester_pays:
            self.boto.meta.events.register("before-parameter-build.s3", _agree_to_pay)

    def keys(self) -> Keys | None:
        """Returns the keys to sign with now. botocore refreshes those of a role before they expire."""
        return _keys_of(self._credentials)

    def require_addressable(self, key: str) -> None:
        """On its way through a proxy a plain URL loses its dots, and then names another object."""
        is_rewritten = self.reader.has_proxy and self.boto.meta.endpoint_url.startswith("http:")
        if is_rewritten and {".", ".."} & {*key.split("/")}:
            raise StoreError(
                f"The S3 key {one_line(key)} has a folder named . or .., which cannot be asked for through a proxy.",
                "Use an https:// endpoint, or name its host in NO_PROXY.",
            )


class Login:
    """One process's access to a server. `identity` differs whenever the settings or the environment do."""

    def __init__(self, settings: Settings, identity: str) -> None:
        self._settings, self._identity = settings, identity
        self._client: Client | None = None
        self._lock = threading.Lock()
        self._looked_at = 0.0

    @property
    def has_worked(self) -> bool:
        """Says whether the server has accepted credentials of this login, here or in a parent process."""
        return self._identity in _have_worked

    def note_has_worked(self) -> None:
        _have_worked.add(self._identity)

    def note_answer(self, client: Client | None) -> None:
        if client and not client.is_anonymous:
            self.note_has_worked()

    def client(self) -> Client:
        if self._client is None:
            with self._lock:
                self._client = self._client or Client(self._settings, self._session(insists=self.has_worked))
        return self._client

    def renew(self, refused: Client | None, sent_at: float) -> bool:
        """Looks for credentials again, after a request was refused. Says whether there are others to try."""
        if refused is None or self._settings.key or self._settings.anon:
            return False
        with self._lock:
            if self._client is refused and self._looked_at < sent_at:  # Threads that fail together look once.
                with suppress(*known_failures()):  # The refusal is what gets reported, or waited out.
                    session = self._session(insists=True)
                    if _keys_of(session.get_credentials()) not in (None, refused.first_keys):
                        self._client = Client(self._settings, session)
                self._looked_at = time.monotonic()
            return self._client is not refused

    def standing(self, client: Client | None) -> Standing:
        keys = client.first_keys if client else None
        return Standing(
            is_anonymous=bool(client and client.is_anonymous),
            is_temporary=bool(keys and keys.token),
            may_come_back=self.has_worked and not self._settings.key,
        )

    def _session(self, *, insists: bool) -> Any:
        """A machine with no role waits out every attempt to ask for one, so the first look makes only one."""
        from botocore.session import Session

        settings, attempts = self._settings, "metadata_service_num_attempts"
        session = Session(profile=settings.profile)
        session.register_component("data_loader", _loader(session.get_config_variable("data_path")))
        if settings.key:
            session.set_credentials(settings.key, settings.secret, settings.token)
        if settings.region_name:
            session.set_config_variable("region", settings.region_name)  # A role is assumed in that region too.
        if insists and "AWS_METADATA_SERVICE_NUM_ATTEMPTS" not in os.environ:
            session.set_config_variable(attempts, max(_METADATA_ATTEMPTS, session.get_config_variable(attempts)))
        return session


def own_login(settings: Settings, server: str) -> Login:
    """Returns this process's login, which all stores with these settings share."""
    variables = [
        item
        for item in sorted(os.environ.items())
        if item[0].startswith("AWS_") or item[0].lower().endswith(("_proxy", "_ca_bundle"))
    ]
    identity = repr((server, vars(settings), variables))
    login: Login = remote.own_client(("s3", identity), lambda: Login(settings, identity))
    return login


@cache
def _loader(data_path: str | None) -> Any:
    """All clients share botocore's description of S3, which takes most of the time to make one."""
    from botocore.loaders import create_loader

    return create_loader(data_path)


def _keys_of(credentials: Any) -> Keys | None:
    if credentials is None:
        return None
    frozen = credentials.get_frozen_credentials()
    return Keys(frozen.access_key, frozen.secret_key, frozen.token)


def _config_arguments(settings: Settings, *, is_anonymous: bool) -> dict[str, Any]:
    from botocore import UNSIGNED

    return {
        "connect_timeout": remote.CONNECT_TIMEOUT,
        "read_timeout": remote.SILENCE_TIMEOUT,
        "max_pool_connections": remote.CONNECTIONS,
        **settings.config_kwargs,
        **({"signature_version": UNSIGNED} if is_anonymous else {}),
        "retries": {"total_max_attempts": 1},
        # Uploads carry a checksum of ours, and the caller checks what it reads.
        "request_checksum_calculation": "when_required",
        "response_checksum_validation": "when_required",
        "s3": {"payload_signing_enabled": False, **(settings.config_kwargs.get("s3") or {})},
    }


def _agree_to_pay(params: dict[str, Any], model: Any, **_: Any) -> None:
    if "RequestPayer" in model.input_shape.members:
        params["RequestPayer"] = "requester"
