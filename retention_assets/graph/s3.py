"""The S3 resource: a team's credentials, with a client that also suits S3's imitations."""

from typing import TYPE_CHECKING, Self

import boto3
from botocore.exceptions import ProfileNotFound
from dagster_aws.s3 import S3Resource

from retention_assets.config import StoreConfig
from retention_assets.config.values import Secret
from retention_assets.errors import ConfigError
from retention_assets.store.s3_client import make_client

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_OF_THE_STORE = ("use_unsigned_session", "max_attempts", "use_ssl", "verify")


class ArchiveS3Resource(S3Resource):
    """Credentials for the archive's bucket. Without any, boto3's usual chain applies."""

    def get_client(self, store: StoreConfig | None = None) -> S3Client:
        """`store` has what S3Resource lacks: addressing style, CA bundle and timeout."""
        for name in _OF_THE_STORE:
            if getattr(self, name) != S3Resource.model_fields[name].default:
                raise ConfigError(
                    f"ArchiveS3Resource does not take {name}. Remove it, and see the settings "
                    "under store in retention.yaml."
                )
        try:
            session = boto3.Session(
                aws_access_key_id=self.aws_access_key_id,
                aws_secret_access_key=self.aws_secret_access_key,
                aws_session_token=self.aws_session_token,
                profile_name=self.profile_name,
            )
        except ProfileNotFound as error:
            raise ConfigError(f"{error}. Check profile_name and AWS_PROFILE.") from None
        own = {
            "region": self.region_name,
            "endpoint_url": self.endpoint_url and Secret.of(self.endpoint_url),
        }
        changes = {name: value for name, value in own.items() if value}
        return make_client((store or StoreConfig()).model_copy(update=changes), session)

    def get_object_to_set_on_execution_context(self) -> Self:
        """S3Resource would hand over a client made at once, without the store's settings."""
        return self
