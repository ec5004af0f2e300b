"""AWS credentials for the peers that read through obstore, which knows nothing of ~/.aws."""

from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any


@cache
def _found() -> Any:
    from botocore.session import get_session

    return get_session().get_credentials()


def _current_keys() -> dict[str, Any]:
    """obstore asks again before `expires_at`, and botocore renews keys that end sooner."""
    now, soon = _found().get_frozen_credentials(), datetime.now(UTC) + timedelta(minutes=9)
    keys = {"access_key_id": now.access_key, "secret_access_key": now.secret_key}
    return keys | {"token": now.token, "expires_at": soon}


def obstore_options() -> dict[str, Any]:
    return {"credential_provider": _current_keys} if _found() else {"skip_signature": True}
