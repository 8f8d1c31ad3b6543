"""The object store: a folder or an S3 bucket, through obstore."""

import glob
import logging
import os
import re
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, cast

import obstore
from obstore import exceptions
from obstore.store import LocalStore, S3Store

from egoverse.db import faults, forking
from egoverse.db.credentials import ENV_FILE, Access, aws_session
from egoverse.db.faults import UnavailableError
from egoverse.db.manifest import check_names
from egoverse.errors import DataError, UsageError
from egoverse.paths import exists

if TYPE_CHECKING:
    from obstore import ObjectMeta

log = logging.getLogger(__name__)

BLOCK_BYTES = 256 << 10
_NOTICE_S = 2
_asked: set["Store"] = set()


class _PastTheEndError(DataError):
    pass


@dataclass(frozen=True)
class Store:
    """Objects appear whole or not at all. A missing one raises `FileNotFoundError`."""

    url: str
    access: Access | None = None
    """None for a folder."""

    @property
    def client(self) -> LocalStore | S3Store:
        if forking.inherited:
            raise UsageError(
                "a forked process can only read from a store that its parent has used; "
                "start it with multiprocessing's 'spawn' or 'forkserver' method"
            )
        forking.started = True
        return _client(self)

    def get(self, key: str, span: forking.Span = None) -> bytes:
        """All of an object, its bytes from a start up to an end, or a number of its last bytes."""
        if self.access is None:
            with self._open(key) as file:
                size = os.fstat(file.fileno()).st_size
                start, end = (size - span, size) if isinstance(span, int) else span or (0, size)
                file.seek(start := min(max(start, 0), size))
                return file.read(min(end, size) - start)
        if forking.inherited:
            return forking.request(_client(self), "GET", key, span, f"{self.url}/{key}")[0]
        options: Any = span and {"range": {"suffix": span} if isinstance(span, int) else span}
        with suppress(_PastTheEndError), self._explained(key):
            return bytes(self._ask(obstore.get, key, options=options).bytes())
        return b""

    def etag(self, key: str) -> str:
        if forking.inherited:
            return forking.request(_client(self), "HEAD", key, None, f"{self.url}/{key}")[1]
        with self._explained(key):
            return obstore.head(self.client, key)["e_tag"] or ""

    def stream(self, key: str, etag: str = "") -> Iterator[Any]:
        """An object's bytes, a block at a time; with `etag`, only if it is still that version."""
        if self.access is None:
            with self._open(key) as file:
                yield from iter(partial(file.read, BLOCK_BYTES), b"")
            return
        with self._explained(key):
            result = self._ask(obstore.get, key, options={"if_match": etag} if etag else {})
            if result.meta["size"] <= BLOCK_BYTES:
                yield result.bytes()
            else:
                yield from result.stream(BLOCK_BYTES)

    def head(self, key: str) -> "ObjectMeta | None":
        with suppress(FileNotFoundError), self._explained(key):
            return self._ask(obstore.head, key)
        return None

    def list(self, prefix: str) -> Iterator["ObjectMeta"]:
        """Every object below a folder-like prefix."""
        with self._explained(prefix):
            for batch in obstore.list(self.client, prefix or None, chunk_size=1000):
                yield from batch

    def folders(self, prefix: str) -> set[str]:
        """The names of the folders in a folder-like prefix."""
        with self._explained(prefix):
            found = obstore.list_with_delimiter(self.client, prefix)["common_prefixes"]
        return {path.rpartition("/")[2] for path in found}

    def put(self, key: str, content: bytes | Path, *, replace: bool = True) -> None:
        """Without `replace`, the first writer wins. Call `flush` before relying on it."""
        with suppress(exceptions.AlreadyExistsError), self._explained(key):
            mode: Any = "overwrite" if replace else "create"
            obstore.put(
                self.client, key, content, mode=mode, chunk_size=16 << 20, max_concurrency=4
            )

    def copy(self, source: str, key: str) -> None:
        """A folder links to the file, and a bucket copies it by itself."""
        with self._explained(source):
            obstore.copy(self.client, source, key)

    def sign(self, method: Literal["GET", "PUT"], key: str, lasting: timedelta) -> str:
        """An address at which a bucket allows this one request to whoever has it."""
        with self._explained(key):
            return obstore.sign(cast(S3Store, self.client), method, key, lasting)

    def flush(self, keys: Iterable[str]) -> None:
        """Make objects survive a power cut. A bucket has done so by the time that it answers."""
        if self.access is None:
            paths = {key.rsplit("/", up)[0] for key in keys for up in range(key.count("/") + 1)}
            for path in (*paths, ".") if paths else ():
                descriptor = os.open(f"{self.url}/{path}", os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def delete(self, keys: Iterable[str]) -> None:
        keys = list(dict.fromkeys(keys))  # MinIO answers wrongly about a key that comes twice
        if self.access is not None and keys:
            with self._explained(keys[0]):
                obstore.delete(self.client, keys)
        for key in keys if self.access is None else ():
            path = Path(self.url, key)
            for file in (path, *path.parent.glob(f"{glob.escape(path.name)}#[0-9]*")):
                file.unlink(missing_ok=True)  # a killed writer's drafts too

    def delete_below(self, prefix: str) -> None:
        if self.access is not None:
            self.delete(meta["path"] for meta in self.list(prefix))
        elif exists(Path(self.url, prefix)):
            shutil.rmtree(Path(self.url, prefix))

    def _ask(self, request: Callable[..., Any], key: str, **options: Any) -> Any:
        """obstore retries in silence, so a process's first request says when it is kept waiting."""
        client = self.client
        if self in _asked:
            return request(client, key, **options)
        _asked.add(self)
        where = (self.access and self.access.endpoint) or self.url
        notice = threading.Timer(_NOTICE_S, log.info, ["Waiting for the store at %s", where])
        notice.start()
        try:
            return request(client, key, **options)
        finally:
            notice.cancel()

    @contextmanager
    def _open(self, key: str) -> Iterator[BinaryIO]:
        """In a folder. obstore's threads cost more than a small file does."""
        with self._explained(key):
            check_names([key])
            with open(f"{self.url}/{key}", "rb") as file:  # noqa: PTH123
                yield file

    @contextmanager
    def _explained(self, key: str) -> Iterator[None]:
        try:
            yield
        except exceptions.AlreadyExistsError:
            raise
        except (exceptions.BaseError, OSError, ValueError) as error:
            if isinstance(error, UsageError):
                raise
            raise _explain(error, f"{self.url}/{key}") from None


def _explain(error: Exception, address: str) -> Exception:
    text = str(error).partition("\n\nDebug source")[0]
    said = re.search(r"<Message>(.*?)</Message>", text)
    cause = said[1] if said else " ".join(text.split())[:300]
    if "<Code>NoSuchBucket<" in text:
        bucket = address.split("/")[2]
        return UnavailableError(
            f"the store has no bucket {bucket!r}. Create it or, if it is a registry's, put that "
            f"registry's keys in {ENV_FILE}"
        )
    refused = isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError)
    if refused or re.search(r"<Code>(AccessDenied|InvalidAccessKeyId|Signature)", text):
        return UnavailableError(f"the store refuses {address}: {cause}")
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(f"{address} is not in the store")
    if "<Code>InvalidRange<" in text:
        return _PastTheEndError(address)
    if isinstance(error, exceptions.PreconditionError):
        return DataError(f"{address} changed while it was read")
    if silent := re.search(r"(https?://[^/ ]+).*error sending request", text):
        return UnavailableError(f"cannot use {address}: {silent[1]} does not answer")
    if isinstance(error, exceptions.InvalidPathError | ValueError):
        return DataError(f"{address} cannot name an object: {cause}")
    return UnavailableError(f"cannot use {address}: {cause}")


def _role_keys() -> Any:
    session = aws_session(instance_role=True)
    from obstore.auth.boto3 import Boto3CredentialProvider

    return Boto3CredentialProvider(session)


@lru_cache(maxsize=64)
def _client(store: Store) -> LocalStore | S3Store:
    access = store.access
    if access is None:
        return LocalStore(store.url, mkdir=True)
    if not (access.key_id and access.secret) and not access.instance_role:
        raise UsageError(
            f"there are no keys for {store.url}: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            f"put R2's in {ENV_FILE}, or set EGOVERSE_INSTANCE_ROLE=1 on a cloud machine"
        )
    if access.endpoint and not re.fullmatch(r"https?://[\w.:\[\]-]+(/\S*)?", access.endpoint):
        raise UsageError(f"the S3 endpoint {access.endpoint!r} is not an http(s):// address")
    bucket, _, prefix = store.url.removeprefix("s3://").partition("/")
    # The client reads AWS_* itself. These override it, so that two accounts never mix.
    endpoint = access.endpoint or f"https://s3.{access.region}.amazonaws.com"
    config: Any = {"endpoint": endpoint, "aws_endpoint_url_s3": endpoint, "region": access.region}
    keys: Any = {
        "access_key_id": access.key_id,
        "secret_access_key": access.secret,
        "token": access.token or None,
        "expires_at": None,
    }
    return S3Store(
        bucket,
        prefix=prefix or None,
        config=config,
        credential_provider=(lambda: keys) if access.key_id else _role_keys(),
        client_options={
            "allow_http": endpoint.startswith("http://"),
            "timeout": timedelta(hours=1),
            "read_timeout": timedelta(seconds=faults.PATIENCE_S),
        },
        retry_config={
            "max_retries": 16,
            "retry_timeout": timedelta(seconds=faults.PATIENCE_S),
            "backoff": {"max_backoff": timedelta(seconds=4)},
        },
    )
