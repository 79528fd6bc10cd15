"""Sorts what goes wrong with S3 into what may pass by itself and what the user must mend."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from urllib3.exceptions import HTTPError

from aiinfra_data.errors import FileConflictError, MissingFileError, StoreError, one_line, without_secrets
from aiinfra_data.stores.patience import TransientError
from aiinfra_data.stores.remote import refused_for_now

_TRANSIENT = re.compile(
    "RequestTimeout|BadDigest|ChecksumMismatch|IncompleteBody|NoSuchUpload|RequestConflict|OperationAborted"
    "|SlowDown|Throttl"
)
_EXPIRED = re.compile("Expired|TokenRefreshRequired|InvalidToken")
_WRONG_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch")
_REDIRECTS = (301, 302, 303, 307, 308)
_CONTENT_TAG = re.compile("[0-9a-f]{32}", re.I)
_BAD_CERTIFICATE = re.compile("CERTIFICATE_VERIFY_FAILED|doesn't match|NO_CERTIFICATE|PEM lib")
_NOT_TLS = re.compile("WRONG_VERSION_NUMBER|record layer failure|RECORD_LAYER_FAILURE")
_ENDPOINT = "the endpoint (AWS_ENDPOINT_URL, or the option endpoint_url)"
CREDENTIALS = (
    "Check the credentials (AWS_PROFILE, AWS_ACCESS_KEY_ID and its secret, or the options profile, key and secret), "
    f"and {_ENDPOINT}."
)
CHECK_ENDPOINT = f"Check {_ENDPOINT}."
_RENEW = (
    "Renew the credentials, such as with `aws sso login` or in ~/.aws/credentials, then run the same command again."
)
_NOT_S3_ADVICE = f"Check {_ENDPOINT}, and any gateway or proxy before it."
_DENIED_READ = (
    "\nS3 also answers so for an object that does not exist, if the login lacks the permission s3:ListBucket."
    "\nA bucket whose readers pay needs the option requester_pays."
)


class DeniedReadError(StoreError):
    """The login may not read an object, or the object is missing and the login may not list the bucket."""


class PageError(Exception):
    """Something came in place of S3's answer, as from a gateway during maintenance. The text says what."""


class RefusalError(Exception):
    """A server's answer that is no success. Only its code is kept, since its text may quote the credentials."""

    def __init__(self, status: int, code: str, headers: Mapping[str, str]) -> None:
        self.status, self.headers = status, headers
        self.code = "" if code == str(status) else one_line(code)  # botocore gives the status if there is no code.
        super().__init__(f"{status} {self.code}".strip())

    @classmethod
    def from_body(cls, status: int, headers: Mapping[str, str], body: bytes) -> "RefusalError":
        match = re.search(rb"<Code>(\w+)</Code>", body)
        return cls(status, match[1].decode() if match else "", headers)

    @classmethod
    def from_boto(cls, error: Any) -> "RefusalError":
        about, code = error.response["ResponseMetadata"], error.response.get("Error", {}).get("Code")
        status, headers = about["HTTPStatusCode"], about.get("HTTPHeaders", {})
        is_from_s3 = _has_s3_header(headers) or "xml" in headers.get("content-type", "")
        if status == 404 and error.operation_name == "HeadObject" and is_from_s3:
            code = "NoSuchKey"  # The answer to a HEAD has no body that could hold the code.
        return cls(status, code or "", headers)

    @property
    def is_foreign_404(self) -> bool:
        """S3 says what is missing. A 404 that does not is a gateway's own, and tells nothing about the object."""
        return self.status == 404 and not self.code.startswith("NoSuch")

    @property
    def is_transient(self) -> bool:
        is_server_fault = self.status >= 500 and self.status not in (501, 507)
        return is_server_fault or self.status in (408, 429) or bool(_TRANSIENT.search(self.code))

    @property
    def is_about_login(self) -> bool:
        return not self.is_transient and (self.status in (401, 403) or bool(_EXPIRED.search(self.code)))

    @property
    def may_be_about_a_header(self) -> bool:
        return self.status in (400, 501) and not (self.is_transient or self.is_about_login)


class Standing(NamedTuple):
    """Says what is known of the login that a request was made with."""

    is_anonymous: bool
    is_temporary: bool
    may_come_back: bool
    """It has worked with credentials before, and these come from a place where they can be renewed."""


def _is_page(status: int, headers: Mapping[str, str]) -> bool:
    """Tells a gateway's page from an HTML object, which comes with S3's headers or with a hash for its ETag."""
    is_html = status in (200, 206) and headers.get("content-type", "").lower().startswith("text/html")
    return is_html and not (_has_s3_header(headers) or _CONTENT_TAG.search(headers.get("etag", "")))


def foreign_answer(operation: str, status: int, headers: Mapping[str, str]) -> str | None:
    """Says what came, if it is a gateway's own answer."""
    if _is_page(status, headers):
        return "an HTML page"
    if status == 200 and operation in ("GetObject", "HeadObject"):
        is_object = "etag" in headers or "last-modified" in headers or _has_s3_header(headers)
        return None if is_object else "something that has neither an ETag nor a time"
    # After a redirect botocore asks for the bucket's region, and would do so without end if that is redirected too.
    is_from_gateway = operation == "HeadBucket" or not _has_s3_header(headers)
    if status in _REDIRECTS and is_from_gateway and "x-amz-bucket-region" not in headers:
        target = headers.get("location", "").partition("?")[0]
        return f"a redirect ({status}) to {one_line(without_secrets(target)) or 'no address'}"
    return None


def refuse_page(operation_model: Any, response_dict: dict[str, Any], **_: Any) -> None:
    """Raises PageError before botocore can take a gateway's answer for an object, or for the success of a change."""
    if what := foreign_answer(operation_model.name, response_dict["status_code"], response_dict["headers"]):
        if not isinstance(response_dict["body"], bytes):
            response_dict["body"].close()
        raise PageError(what)


def _has_s3_header(headers: Mapping[str, str]) -> bool:
    return any(name.lower().startswith("x-amz-") for name in headers)


def known_failures() -> tuple[type[Exception], ...]:
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.parsers import ResponseParserError

    from_boto = ClientError, BotoCoreError, ResponseParserError
    return RefusalError, PageError, *from_boto, HTTPError, OSError, UnicodeError, RuntimeError


def as_refusal(error: Exception) -> RefusalError | None:
    from botocore.exceptions import ClientError

    if isinstance(error, ClientError):
        return RefusalError.from_boto(error)
    return error if isinstance(error, RefusalError) else None


def is_about_login(error: Exception) -> bool:
    """Says whether other credentials might help."""
    refusal = as_refusal(error)
    return refusal.is_about_login if refusal else _is_failed_look_up(error)


def sort_failure(error: Exception, verb: str, url: str, standing: Standing) -> Exception:
    """Returns the error to raise for one of the known failures. An EOFError means that a range lies past the end."""
    from botocore import exceptions

    failure = f"Cannot {verb} {one_line(url)}"
    if refusal := as_refusal(error):
        if refusal.is_about_login:
            return _sort_denial(refusal, failure, standing, is_read=verb == "read")
        return _sort_refusal(refusal, failure, url.split("/")[2])
    if isinstance(error, PageError):
        return TransientError(f"{failure}: the server answered with {error}, not as S3 does", advice=_NOT_S3_ADVICE)
    if _is_failed_look_up(error):
        problem = f"{failure}: no credentials could be had ({str(error).strip().rstrip('.')})"
        if standing.may_come_back:
            return TransientError(problem, advice=_RENEW)
        return StoreError(f"{problem}.", CREDENTIALS)
    if isinstance(error, exceptions.SSLError):
        return _sort_tls(str(error.kwargs["error"]), failure)
    if isinstance(error, exceptions.EndpointConnectionError):
        cause = str(error.kwargs.get("error", "")).rpartition("] ")[2].rstrip(")\"'")
        return TransientError(f"{failure}: {error} ({cause})")
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError | exceptions.IncompleteReadError):
        return TransientError(f"{failure}: {error}")
    if isinstance(error, HTTPError | OSError):
        return TransientError(f"{failure}: the connection broke ({error})")
    if isinstance(error, exceptions.BotoCoreError):
        return StoreError(f"{failure}: {error}.", CREDENTIALS)
    if isinstance(error, UnicodeError):
        return StoreError(f"{failure}: S3 takes only names in UTF-8.", "Rename it.")
    if isinstance(error, RuntimeError):
        return error
    return TransientError(f"{failure}: the answer is not one of S3's")


def _is_failed_look_up(error: Exception) -> bool:
    from botocore import exceptions

    kinds = (
        exceptions.CredentialRetrievalError,
        exceptions.MetadataRetrievalError,
        exceptions.TokenRetrievalError,
        exceptions.SSOError,
        # A file that is being rewritten looks like one of these for a moment.
        exceptions.PartialCredentialsError,
        exceptions.ConfigParseError,
        exceptions.ProfileNotFound,
    )
    return isinstance(error, kinds) or (isinstance(error, RuntimeError) and "still expired" in str(error))


def _sort_tls(cause: str, failure: str) -> Exception:
    if "No such file" in cause:
        return StoreError(
            f"{failure}: the file of trusted certificates does not exist.",
            "Check the path in the option verify, in AWS_CA_BUNDLE or in REQUESTS_CA_BUNDLE.",
        )
    if _BAD_CERTIFICATE.search(cause):
        return StoreError(
            f"{failure}: the server's certificate cannot be verified ({cause}).",
            "If it is from an authority of your own, name that one's file in AWS_CA_BUNDLE or in the option verify.",
        )
    if _NOT_TLS.search(cause):
        return TransientError(f"{failure}: the server does not answer in TLS, so its endpoint may start with http://")
    return TransientError(f"{failure}: the connection broke ({cause})")


def _sort_denial(refusal: RefusalError, failure: str, standing: Standing, *, is_read: bool) -> Exception:
    if refusal.code == "RequestTimeTooSkewed":
        return StoreError(f"{failure}: this machine's clock differs too much from the server's.", "Set the clock.")
    if refusal.code == "InvalidObjectState":
        return StoreError(f"{failure}: it lies in an archive, such as Glacier.", "Restore it first.")
    # MinIO forgets temporary keys when they expire.
    has_expired = _EXPIRED.search(refusal.code) or (standing.is_temporary and refusal.code == "InvalidAccessKeyId")
    if has_expired:
        problem = f"{failure}: the credentials have expired or are not valid ({refusal.code})"
    else:
        cause = "no credentials were found" if standing.is_anonymous else refusal.code or refusal.status
        problem = f"{failure}: access is denied ({cause})"
    # Keys that have worked and are wrong now are being rotated, and the new ones may arrive a little later.
    if standing.may_come_back and (has_expired or standing.is_anonymous or refusal.code in _WRONG_KEYS):
        return TransientError(problem, advice=_RENEW)
    if is_read and refusal.code in ("AccessDenied", ""):
        return DeniedReadError(f"{problem}.", CREDENTIALS + _DENIED_READ)
    return StoreError(f"{problem}.", CREDENTIALS)


def _sort_refusal(refusal: RefusalError, failure: str, bucket: str) -> Exception:
    if refusal.code == "NoSuchBucket":
        return StoreError(f"{failure}: there is no bucket {bucket}.", f"Create it, or check its name and {_ENDPOINT}.")
    if refusal.status == 507 or "Quota" in refusal.code:
        return StoreError(f"{failure}: no space is left ({refusal}).", "Free some, then run the same command again.")
    problem = f"{failure}: the server answered {refusal}"
    if refusal.is_transient:
        return refused_for_now(problem, refusal.status, refusal.headers)
    if refusal.is_foreign_404:
        return TransientError(f"{problem}, without S3's code NoSuchKey", advice=_NOT_S3_ADVICE)
    sorted_by_status = {
        404: MissingFileError(f"{failure}: it does not exist."),
        412: FileConflictError(f"{failure}: it already exists."),
        416: EOFError(),
    }
    advice = f"Check the name, the option region_name, and {_ENDPOINT}."
    return sorted_by_status.get(refusal.status) or StoreError(f"{problem}.", advice)
