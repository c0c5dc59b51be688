"""Sets up a PostgreSQL database for `ice db setup`."""

import os
import secrets
from urllib.parse import quote

from icecli.base.errors import IceError
from icecli.base.report import OnNotice
from icecli.base.settings import user_setting
from icecli.index.store import require_driver


def set_up(admin_url: str | None, role: str, on_notice: OnNotice) -> str:
    """Returns the application's URL. It has the password only if that was set just now."""
    require_driver()
    from psycopg.conninfo import conninfo_to_dict

    from icecli.index import postgres_setup

    if not (url := admin_url or user_setting("database_url")):
        raise IceError("No database is named.", "Give an administrator's URL: `ice db setup postgresql://…`.")
    chosen = os.environ.get("ICE_DATABASE_PASSWORD")
    password = chosen or secrets.token_urlsafe(24)
    is_set, warnings = postgres_setup.set_up(url, role, password, reset_password=bool(chosen))
    for warning in warnings:
        on_notice(warning)
    parts = {name: quote(str(value), safe=".,") for name, value in conninfo_to_dict(url).items()}
    place = parts.pop("host", "") + (f":{parts.pop('port')}" if "port" in parts else "")
    name = parts.pop("dbname", parts.get("user", ""))
    options = "&".join(f"{key}={value}" for key, value in parts.items() if key not in ("user", "password"))
    user = quote(role, safe="")
    if is_set:
        user += f":{quote(password, safe='')}"
    return f"postgresql://{user}@{place}/{name}?{options}".rstrip("?")
