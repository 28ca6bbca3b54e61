"""Real web servers: nginx with TLS and `limit_req`, and datasette."""

from tests.support.outside import program
from tests.support.server import Server


class Nginx(Server):
    def prepare(self):
        subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem"]
        self.run(program("openssl"), "req", "-x509", *key, "-out", "cert.pem", *subject)
        (self.folder / "rows.csv").write_text("id\n1\n2\n")
        temporary = "".join(f"{kind}_temp_path tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (self.folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                {temporary} access_log off; gzip on; gzip_min_length 1; gzip_types *;
                limit_req_zone $server_port zone=slow:1m rate=1r/m; limit_req_status 429;
                server {{
                    listen 127.0.0.1:{self.port} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem; root .;
                    location = /slow.csv {{ limit_req zone=slow; try_files /rows.csv =404; }}
                }}
            }}""")

    def command(self):
        return [program("nginx"), "-p", str(self.folder), "-c", "nginx.conf", "-e", "stderr"]


class Datasette(Server):
    def __init__(self, database):
        super().__init__()
        self._database = database

    def command(self):
        address = ["--host", "127.0.0.1", "--port", str(self.port)]
        return [program("datasette"), str(self._database), *address, "--setting", "suggest_facets", "off"]
