"""Set up obstore's client from a URL, `storage_options`, the environment and AWS's profiles."""

import os
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from stoker.errors import ConfigError, StorageError
from stoker.extras import extra

S3_SCHEMES, WEB_SCHEMES = ("s3", "s3a"), ("http", "https")
SCHEMES = (*S3_SCHEMES, *WEB_SCHEMES, "gs", "az", "abfs", "abfss")
# Lightning's users know these from fsspec.
FSSPEC_NAMES = {"anon": "skip_signature", "endpoint_url": "endpoint", "region_name": "region"}
S3FS_NAMES = {"key": "access_key_id", "secret": "secret_access_key", "token": "session_token"}
KEY_LIFETIME = timedelta(minutes=10)  # botocore renews temporary keys before they have less left


def client_settings(url: str, options: Mapping[str, Any], timeout: float) -> dict[str, Any]:
    """The keyword arguments for obstore's `from_url`. It reads the usual environment variables by itself."""
    is_s3, given = url.partition(":")[0] in S3_SCHEMES, dict(options)
    given |= given.pop("client_kwargs", {})
    names = FSSPEC_NAMES | S3FS_NAMES if is_s3 else FSSPEC_NAMES
    settings = {names.get(name, name).removeprefix("aws_"): value for name, value in given.items() if value is not None}
    if is_s3:
        settings = _with_profile(settings)
    limit = timedelta(seconds=timeout)
    limits = {"allow_http": True, "connect_timeout": limit, "read_timeout": limit, "timeout": timedelta(hours=1)}
    settings["client_options"] = limits | settings.get("client_options", {})
    settings["retry_config"] = {"max_retries": 0}  # its own retries could not be stopped when a run ends
    return settings


def create_client(url: str, options: Mapping[str, Any], timeout: float) -> Any:
    stores, errors = extra("obstore.store", "Object storage"), extra("obstore.exceptions", "Object storage")
    settings = client_settings(url, options, timeout)
    try:
        return stores.from_url(url, **settings)
    except errors.UnknownConfigurationKeyError as error:
        raise ConfigError(f"An entry of storage_options is unknown.\n{error}") from None
    except (errors.BaseError, ValueError, TypeError) as error:
        # Its own message may quote a key.
        raise ConfigError(
            f"Object storage cannot be set up with {', '.join(options) or 'the environment'} "
            f"({type(error).__name__}).\nCheck the URL and storage_options."
        ) from None


def _with_profile(settings: dict[str, Any]) -> dict[str, Any]:
    """As in AWS's own tools, keys in the environment go before a profile, unless the options name one."""
    name = settings.pop("profile", None)
    files = (os.environ.get("AWS_CONFIG_FILE"), os.environ.get("AWS_SHARED_CREDENTIALS_FILE"), "~/.aws")
    has_profiles = "AWS_PROFILE" in os.environ or any(Path(file).expanduser().exists() for file in files if file)
    if not (name or has_profiles):
        return settings
    session = extra("botocore.session", "An AWS profile").Session(profile=name)
    try:
        profile = session.get_scoped_config()
    except extra("botocore.exceptions", "An AWS profile").BotoCoreError as error:
        raise ConfigError(f"{error}.\nCheck AWS_PROFILE, storage_options and the files in ~/.aws.") from None
    from_profile = {}
    if "region" in profile and not {"AWS_REGION", "AWS_DEFAULT_REGION"} & os.environ.keys():
        from_profile["region"] = profile["region"]
    if "endpoint_url" in profile and not any(variable.startswith("AWS_ENDPOINT") for variable in os.environ):
        from_profile["endpoint"] = profile["endpoint_url"]
    has_keys = "access_key_id" in settings or "credential_provider" in settings or settings.get("skip_signature")
    if not has_keys and (name or "AWS_ACCESS_KEY_ID" not in os.environ):
        from_profile["credential_provider"] = lambda: _keys_of(session)
    return from_profile | settings


def _keys_of(session: Any) -> dict[str, Any]:
    if (credentials := session.get_credentials()) is None:
        raise StorageError("The AWS profile has no keys.")
    keys = credentials.get_frozen_credentials()
    return {
        "access_key_id": keys.access_key,
        "secret_access_key": keys.secret_key,
        "token": keys.token,
        "expires_at": datetime.now(UTC) + KEY_LIFETIME,
    }
