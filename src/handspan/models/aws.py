"""Signs Bedrock requests with credentials from AWS's usual chain."""

import hashlib
import hmac
import os
import re
import time
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote

from multidict import CIMultiDict
from yarl import URL

from handspan.models.failures import SetupError
from handspan.runtime.extras import require
from handspan.runtime.secrets import redact, register_secret
from handspan.runtime.threads import in_thread
from handspan.types.errors import ConfigError

_NO_CREDENTIALS = (
    "Bedrock needs credentials. Set AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and "
    "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
)
# Roles' credentials are renewed some minutes before they end, so they can be kept this long.
_KEEP_SECONDS = 60


class Credentials(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None

    def __repr__(self) -> str:
        return "<Credentials>"


def find_region(model: str, base_url: str) -> str:
    named = re.match(r"arn:[^:]+:bedrock:([^:]+):", model) or re.search(
        r"bedrock-runtime[^.]*\.([a-z0-9-]+)\.", base_url
    )
    region = named[1] if named else os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    region = (region or _profile_region() or ("us-east-1" if base_url else "")).strip()
    if not re.fullmatch(r"[a-z0-9-]+", region):
        raise SetupError("Bedrock needs a region. Set AWS_REGION to one such as us-east-1.")
    return region


def _profile_region() -> str | None:
    try:
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session
    except ModuleNotFoundError:
        return None
    try:
        region: str | None = Session().get_config_variable("region")
    except BotoCoreError as error:
        raise SetupError(f"The AWS configuration could not be read: {error}") from None
    return region


class SigV4:
    """botocore finds the credentials. Its signer takes longer than a whole run, so signing is done here."""

    def __init__(self, region: str, *, optional: bool) -> None:
        self._region = region
        self._optional = optional
        self._source: Any = None
        self._credentials: Credentials | None = None
        self._good_until = 0.0
        names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
        access_key, secret_key, token = (os.environ.get(name, "").strip() for name in names)
        if access_key and secret_key:  # first in the chain, and they need no extra
            self._credentials, self._good_until = Credentials(access_key, secret_key, token), float("inf")

    async def sign(self, url: URL, headers: CIMultiDict[str], body: bytes) -> CIMultiDict[str]:
        if time.monotonic() >= self._good_until:
            self._credentials = await in_thread(self._find_credentials)
            self._good_until = time.monotonic() + _KEEP_SECONDS
        if self._credentials is None:
            return headers
        signed = headers.copy()
        signed.update(signature_headers(url, body, self._credentials, self._region, int(time.time())))
        return signed

    def _find_credentials(self) -> Credentials | None:
        try:
            self._source = self._source or require("botocore.session", "bedrock").Session().get_credentials()
            found = self._source and self._source.get_frozen_credentials()
        except ConfigError as error:
            if not self._optional:
                raise SetupError(f"{_NO_CREDENTIALS} For a profile or a role: {error}") from None
            found = None
        except Exception as error:  # each link of the chain has its own errors
            raise SetupError(f"The AWS credentials could not be loaded: {redact(str(error))}") from None
        if not found:
            if self._optional:
                return None
            raise SetupError(_NO_CREDENTIALS)
        register_secret(found.secret_key)
        register_secret(found.token or "")
        return Credentials(found.access_key, found.secret_key, found.token)


def signature_headers(
    url: URL, body: bytes, credentials: Credentials, region: str, now: int
) -> dict[str, str]:
    headers, request_start, text_start, key, authorization = _all_but_body(url, credentials, region, now)
    request = hashlib.sha256(request_start + hashlib.sha256(body).hexdigest().encode()).hexdigest()
    signature = hmac.digest(key, text_start + request.encode(), "sha256").hex()
    return {**headers, "authorization": authorization + signature}


@lru_cache(maxsize=16)
def _all_but_body(
    url: URL, credentials: Credentials, region: str, now: int
) -> tuple[dict[str, str], bytes, bytes, bytes, str]:
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    scope = f"{stamp[:8]}/{region}/bedrock/aws4_request"
    key = f"AWS4{credentials.secret_key}".encode()
    for step in scope.split("/"):
        key = hmac.digest(key, step.encode(), "sha256")
    added = {"x-amz-date": stamp} | ({"x-amz-security-token": credentials.token} if credentials.token else {})
    signed = {"content-type": "application/json", "host": url.host_port_subcomponent, **added}
    names = ";".join(signed)
    query = "&".join(sorted(f"{quote(k, safe='')}={quote(v, safe='')}" for k, v in url.query.items()))
    lines = "".join(f"{name}:{value}\n" for name, value in signed.items())
    return (
        added,
        f"POST\n{quote(url.raw_path)}\n{query}\n{lines}\n{names}\n".encode(),  # the path is encoded twice
        f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n".encode(),
        key,
        f"AWS4-HMAC-SHA256 Credential={credentials.access_key}/{scope}, SignedHeaders={names}, Signature=",
    )
