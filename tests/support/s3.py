"""An S3 server (moto's): `with S3() as server: bucket = server.create_bucket()`. A restart empties it."""

import uuid

import pyarrow.fs

from tests.support.outside import program
from tests.support.server import Server


class S3(Server):
    region = "us-east-1"
    access_key = "test-access-key"
    secret_key = "test-s3cret-key"

    def command(self):
        return [program("moto_server"), "--host", "127.0.0.1", "--port", str(self.port)]

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def environment(self):
        """The variables that point any AWS client at this server and nowhere else."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": self.region,
            "AWS_DEFAULT_REGION": self.region,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def filesystem(self):
        return pyarrow.fs.S3FileSystem(
            endpoint_override=self.endpoint,
            region=self.region,
            access_key=self.access_key,
            secret_key=self.secret_key,
            allow_bucket_creation=True,
            allow_delayed_open=True,
        )

    def create_bucket(self):
        name = f"test-{uuid.uuid4().hex}"
        self.filesystem().create_dir(name)
        return name
