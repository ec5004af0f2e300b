"""Gives DALI's own readers the server, region and credentials that botocore found.

DALI makes one S3 client for a process, from the environment, and AWS's C++ SDK does not find every
kind of credentials. So it gets a profile whose `credential_process` asks botocore. The SDK runs
that again when the keys expire, and no key is written to a file or to the environment.
"""

import os
import shlex
import sys
import tempfile
from functools import cache

from nvidia.dali import Pipeline, fn

from feedrate.storage.s3path import S3Path

# botocore's names for the sources that the SDK reads alike. They need no process.
_FOUND_BY_THE_SDK = ("env", "shared-credentials-file")
_PRINT_KEYS = """import botocore.session, datetime, json, os
for name in {replaced!r}:
    os.environ.pop(name, None)
os.environ.update({original!r})
keys = botocore.session.get_session().get_credentials().get_frozen_credentials()
# botocore renews keys that have under ten minutes left.
soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=9)
found = dict(Version=1, AccessKeyId=keys.access_key, SecretAccessKey=keys.secret_key)
print(json.dumps(dict(found, SessionToken=keys.token or "", Expiration=soon.strftime("%FT%TZ"))))
"""


def _unnamed_file(text: str) -> str:
    """A path that lasts as long as this process, and leaves nothing behind."""
    with tempfile.TemporaryFile("w") as file:
        file.write(text)
        return f"/proc/{os.getpid()}/fd/{os.dup(file.fileno())}"


def _variables(path: S3Path) -> dict[str, str]:
    at, credentials = path.server.address, path.server.credentials
    variables = dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), at.region)
    variables |= {"AWS_ENDPOINT_URL": at.endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
    if credentials is None or credentials.method in _FOUND_BY_THE_SDK:
        return variables
    variables |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
    variables |= dict.fromkeys(("AWS_PROFILE", "AWS_DEFAULT_PROFILE"), "default")
    script = _PRINT_KEYS.format(replaced=[*variables], original=_present(variables))
    command = shlex.join([sys.executable, "-P", "-Wignore", _unnamed_file(script)])
    config = _unnamed_file(f"[default]\ncredential_process = {command}\n")
    return variables | {"AWS_CONFIG_FILE": config}


def _present(variables: dict[str, str]) -> dict[str, str]:
    return {name: os.environ[name] for name in variables if name in os.environ}


@cache
def connect_dali(dataset: str) -> None:
    """Has DALI make its client now, by reading the manifest. The environment is then as before."""
    variables = _variables(manifest := S3Path.parse(dataset) / "dataset.json")
    original = _present(variables)
    os.environ.update(variables)
    try:
        with Pipeline(1, 1, None, prefetch_queue_depth=1) as pipeline:
            pipeline.set_outputs(fn.readers.file(files=[str(manifest)])[1])
        pipeline.run()
    finally:
        for name in variables.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original)
