"""Keys for S3, from the environment or from the consortium's `~/.egoverse_env`."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from egoverse.errors import UsageError
from egoverse.extras import needs_extra
from egoverse.paths import is_file, user_path

ENV_FILE = "~/.egoverse_env"
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT", "S3_ENDPOINT_URL")
_MAX_FILE_BYTES = 64 << 10
_WORD = r"""(?:'[^']*'|"(?:[^"\\$`]|\\[^$`])*"|\\.|[^\s'"\\$`;])*+"""
"""One word of the shell's, with nothing in it to expand."""
_ASSIGNMENT = re.compile(
    rf"\s*(?:export\s+)?(\w+)(?:\s+=\s*+|=(?:\s++(?!#))?)({_WORD});?(?:\s+#.*|\s*)"
)
_SKIPPED = re.compile(r"\s*+(#.*|(set|export) [^=]*)?")


@dataclass(frozen=True)
class Access:
    """How to reach a bucket. An empty `endpoint` is AWS itself."""

    endpoint: str = ""
    region: str = "us-east-1"
    key_id: str = ""
    secret: str = field(default="", repr=False)
    token: str = field(default="", repr=False)
    instance_role: bool = False
    """Whether the client may ask the cloud's metadata service for keys."""


def published_settings() -> dict[str, str]:
    """The variables of `~/.egoverse_env`, under those of the process. The file is never run."""
    path = user_path(ENV_FILE)
    found = dict(_assignments(path)) if is_file(path) else {}
    return found | {name: value for name, value in os.environ.items() if value}


def _assignments(path: Path) -> Iterator[tuple[str, str]]:
    """An error never quotes the file, which holds secrets."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise UsageError(f"{path} is larger than {_MAX_FILE_BYTES >> 10} KiB")
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    for number, line in enumerate(lines, 1):
        if match := _ASSIGNMENT.fullmatch(line):
            yield match[1], "".join(shlex.split(match[2]))
        elif not _SKIPPED.fullmatch(line):
            raise UsageError(f"{path}, line {number}: write KEY=value or KEY='value', in UTF-8")


def own_access() -> Access:
    """For `EGOVERSE_STORE`: the usual AWS variables or, without them, the consortium's."""
    access = _aws_access()
    return access if access.key_id or access.instance_role else published_access()


def published_access() -> Access:
    """For the buckets that a registry names. Its keys go only to its own endpoint."""
    values = published_settings()
    if "R2_ACCESS_KEY_ID" not in values:
        return _aws_access()
    endpoint = next((values[n] for n in ("R2_ENDPOINT_URL", *_ENDPOINTS) if values.get(n)), "")
    if not endpoint:
        raise UsageError(f"{ENV_FILE} has R2_ACCESS_KEY_ID but no R2_ENDPOINT_URL")
    # The file's session token and region belong to AWS: R2 takes neither.
    return Access(
        endpoint, "auto", values["R2_ACCESS_KEY_ID"], values.get("R2_SECRET_ACCESS_KEY", "")
    )


def aws_session(instance_role: bool) -> Any:
    """A boto3 session that asks the cloud's metadata service only if it is allowed to."""
    with needs_extra("server"):
        import boto3
        import botocore.session
    core = botocore.session.get_session()
    if not instance_role:
        core.get_component("credential_provider").remove("iam-role")
    return boto3.Session(botocore_session=core)


def published_database() -> sa.URL:
    """The consortium's database, whose address and password are in the secret `SECRETS_ARN`."""
    values = published_settings()
    if not (arn := values.get("SECRETS_ARN")):
        raise UsageError(f"name a CSV file or a database: {ENV_FILE} has no SECRETS_ARN")
    session = aws_session(_aws_access().instance_role)
    from botocore.exceptions import BotoCoreError, ClientError

    region = arn.split(":")[3] if arn.count(":") > 3 else "us-east-2"
    try:
        text = session.client("secretsmanager", region).get_secret_value(SecretId=arn)
        secret = {key.lower(): value for key, value in json.loads(text["SecretString"]).items()}
        return sa.URL.create(
            "postgresql",
            secret.get("username") or secret["user"],
            secret["password"],
            secret["host"],
            int(secret.get("port", 5432)),
            secret.get("dbname", "appdb"),
            {"sslmode": os.environ.get("PGSSLMODE", "require")},
        )
    except (BotoCoreError, ClientError, ValueError, KeyError, AttributeError) as error:
        raise UsageError(f"cannot get the database's password from {arn}: {error}") from None


def _aws_access() -> Access:
    def first(*names: str) -> str:
        return next((os.environ[name] for name in names if os.environ.get(name)), "")

    return Access(
        endpoint=first(*_ENDPOINTS),
        region=first("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1",
        key_id=first("AWS_ACCESS_KEY_ID"),
        secret=first("AWS_SECRET_ACCESS_KEY"),
        token=first("AWS_SESSION_TOKEN"),
        instance_role=first("EGOVERSE_INSTANCE_ROLE").lower() in ("1", "true", "yes"),
    )
