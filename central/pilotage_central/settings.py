"""Central's settings, from `config.toml` in its home."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, structs

from pilotage_central.auth.certificates import SiteCertificate
from pilotage_central.auth.issuers import Issuer, with_authorities
from pilotage_central.mail import MailSettings
from pilotage_central.scheduler.core import Rules
from pilotage_central.scheduler.policy import Policy
from pilotage_central.store.files import Bucket
from pilotage_common.catalogue import Element
from pilotage_common.errors import InvalidError
from pilotage_common.toml_files import Duration, read_toml
from pilotage_common.units import DAY, HOUR

_RULES = Rules()


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    listen: str = "127.0.0.1:8470"
    advertise: tuple[str, ...] = ()
    store: str | None = None
    retention: Duration = Duration(30 * DAY)
    lease: Duration = Duration(_RULES.lease)
    reconnect: Duration = Duration(_RULES.reconnect)
    site_retries: Annotated[int, Meta(ge=0, le=1000)] = _RULES.site_retries
    files: Bucket | None = None
    certificate: SiteCertificate | None = None
    mail: MailSettings | None = None
    issuers: tuple[Issuer, ...] = ()
    login_lifetime: Duration = Duration(30 * DAY)
    policy: Policy = Policy()
    storage: tuple[Element, ...] = ()
    near_timeout: Duration = Duration(HOUR)

    @property
    def rules(self) -> Rules:
        return Rules(float(self.lease), float(self.reconnect), self.site_retries)


def read_settings(path: Path) -> Settings:
    settings = read_toml(path, Settings) if path.exists() else Settings()
    for name in ("retention", "lease", "login_lifetime"):
        if getattr(settings, name) < 1:
            raise InvalidError(f"{path}: `{name}` must be at least a second")
    return structs.replace(settings, issuers=with_authorities(settings.issuers, path))
