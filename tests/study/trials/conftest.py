from tests.db.conftest import db, embedded, served, user_home  # noqa: F401
from tests.servers import minio, postgres  # noqa: F401
from tests.web.conftest import connect, serve  # noqa: F401
