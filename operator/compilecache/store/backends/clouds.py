"""Each cloud's settings. They are named like its variables, and obstore decides which there are."""

from functools import cache
from typing import Any

from msgspec import Struct
from obstore.exceptions import UnknownConfigurationKeyError
from obstore.store import AzureStore, GCSStore, S3Store

_NO_SETTING = "no_such_setting"


class Cloud(Struct, frozen=True):
    client: Any
    prefix: str
    endpoint: str
    aliases: dict[str, str]  # obstore refuses a setting that is given under two of its names.
    from_the_url: tuple[str, ...]  # A Secret that serves other programs too must not move the store.

    def knows(self, name: str) -> bool:
        return name.startswith(self.prefix) and _is_a_setting(self.client, name)


@cache
def _is_a_setting(client: Any, name: str) -> bool:
    """Whether obstore knows the name. It names the first key that it does not know, before it builds anything."""
    try:
        client(config={name.encode(errors="replace").decode(): "", _NO_SETTING: ""})
    except UnknownConfigurationKeyError as error:
        return f"'{_NO_SETTING}'" in str(error)
    return False


CLOUDS = {
    "s3": Cloud(
        S3Store,
        "AWS_",
        "AWS_ENDPOINT_URL_S3",  # The one name that no variable overrides.
        {
            "AWS_ENDPOINT_URL": "AWS_ENDPOINT_URL_S3",
            "AWS_ENDPOINT": "AWS_ENDPOINT_URL_S3",
            "AWS_DEFAULT_REGION": "AWS_REGION",
            "AWS_TOKEN": "AWS_SESSION_TOKEN",
        },
        ("AWS_BUCKET", "AWS_BUCKET_NAME"),
    ),
    "gs": Cloud(
        GCSStore,
        "GOOGLE_",
        "GOOGLE_BASE_URL",
        {"GOOGLE_SERVICE_ACCOUNT_PATH": "GOOGLE_SERVICE_ACCOUNT"},
        ("GOOGLE_BUCKET", "GOOGLE_BUCKET_NAME"),
    ),
    "az": Cloud(
        AzureStore,
        "AZURE_",
        "AZURE_STORAGE_ENDPOINT",
        {
            "AZURE_ENDPOINT": "AZURE_STORAGE_ENDPOINT",
            "AZURE_STORAGE_ACCESS_KEY": "AZURE_STORAGE_ACCOUNT_KEY",
            "AZURE_STORAGE_MASTER_KEY": "AZURE_STORAGE_ACCOUNT_KEY",
            "AZURE_STORAGE_SAS_KEY": "AZURE_STORAGE_SAS_TOKEN",
            "AZURE_STORAGE_CLIENT_ID": "AZURE_CLIENT_ID",
            "AZURE_STORAGE_CLIENT_SECRET": "AZURE_CLIENT_SECRET",
            "AZURE_STORAGE_TENANT_ID": "AZURE_TENANT_ID",
            "AZURE_STORAGE_AUTHORITY_ID": "AZURE_TENANT_ID",
            "AZURE_AUTHORITY_ID": "AZURE_TENANT_ID",
            "AZURE_STORAGE_AUTHORITY_HOST": "AZURE_AUTHORITY_HOST",
            "AZURE_IDENTITY_ENDPOINT": "AZURE_MSI_ENDPOINT",
        },
        ("AZURE_CONTAINER_NAME",),
    ),
}
