import os

# Nothing in the tests may phone home or look for cloud credentials.
os.environ.update(
    DAGSTER_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="1",
    DBT_SEND_ANONYMOUS_USAGE_STATS="false",
    AWS_EC2_METADATA_DISABLED="true",
)
# Tests that install packages trust the same authorities as pip did.
os.environ.setdefault("UV_SYSTEM_CERTS", "true")
os.environ.setdefault("NODE_OPTIONS", "--use-openssl-ca")
for name in [name for name in os.environ if name.startswith("SQAI_") and not name.startswith("SQAI_TEST_")]:
    del os.environ[name]
