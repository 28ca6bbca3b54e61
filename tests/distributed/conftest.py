from tests.support.backends import backend, postgres, provider, s3, servers, shared  # noqa: F401
