"""An MLflow server with logins, on PostgreSQL and S3. Further arguments go to `mlflow server`.

It reads MLFLOW_BACKEND_STORE_URI, PGPASSWORD, MLFLOW_AUTH_ADMIN_PASSWORD, MLFLOW_FLASK_SERVER_SECRET_KEY,
OPFORGE_STORAGE and the AWS_* variables, so no secret is in a file or on a command line.
"""

import configparser
import os
import sys
import tempfile

settings = configparser.ConfigParser()
settings["mlflow"] = {
    "default_permission": "READ",
    "database_uri": os.environ["MLFLOW_BACKEND_STORE_URI"].replace("%", "%%"),
    "admin_username": "admin",
    "auth_cache_ttl_seconds": "60",  # otherwise each request spends a fifth of a second on its password
}
with tempfile.NamedTemporaryFile("w", suffix=".ini", delete=False) as file:
    settings.write(file)

os.environ.update(
    MLFLOW_AUTH_CONFIG_PATH=file.name,
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
)
artifacts = ["--no-serve-artifacts", "--default-artifact-root", f"{os.environ['OPFORGE_STORAGE']}/artifacts"]
command = ["-m", "mlflow", "server", "--app-name", "basic-auth", "--workers", "1", *artifacts, *sys.argv[1:]]
os.execv(sys.executable, [sys.executable, *command])
