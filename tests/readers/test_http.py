import errno
import gzip
import html
import json
import logging
import os
import sqlite3
from decimal import Decimal
from urllib.parse import quote, quote_plus

import pytest

from tests.support.provider import Provider, Reply
from tests.support.reading import Meter, fails, read
from tests.support.web_servers import Datasette, Nginx

ID = {"id": "integer"}


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


def page(*ids, **rest):
    return Reply(json={"data": [{"id": number} for number in ids], **rest})


def get(url, *, meter=None, allowed_hosts=(), **http):
    return read({"http": {"url": url, "rows": "data", **http}}, ID, meter=meter, allowed_hosts=allowed_hosts)


def test_a_server_that_caps_its_pages(provider):
    url = provider.on("/", lambda r: page(*range(250)[int(r.query["at"]) :][:50], total=250))
    rows = get(url, total="total", paginate={"offset": "at", "limit": "limit", "size": 100})
    assert rows == [(number,) for number in range(250)] and not rows.partial


def test_short_pages_and_empty_pages_with_a_cursor(provider):
    assert len(get(provider.on("/", page(1, 2, 3), page(4, 5), page(6, 7, 8), page()), paginate={"page": "p"})) == 8
    url = provider.on("/c", page(1, c="a b&"), page(c="B"), page(2, c=None))
    assert get(url, paginate={"cursor": "c", "param": "after"}) == [(1,), (2,)]
    assert provider.seen("/c")[1].query == {"after": "a b&"}


@pytest.mark.parametrize("second", [{"error": {"code": 7}}, {"data": [], "error": "busy"}, {"message": "busy"}])
def test_an_error_under_200_fails(provider, second):
    with fails("provider_error" if "error" in second else "schema_invalid", "page 2"):
        get(provider.on("/", page(1), Reply(json=second)), paginate={"page": "p"})


def test_cycles_and_ignored_paging_fail_at_once(provider):
    with fails("incomplete_read"):
        get(provider.on("/a", page(1, c="A"), page(2, c="B"), page(3, c="A")), paginate={"cursor": "c", "param": "c"})
    with fails("incomplete_read"):
        get(provider.on("/b", page(1)), paginate={"page": "p"})
    assert (len(provider.seen("/a")), len(provider.seen("/b"))) == (3, 2)


def test_unfinished_paging_is_never_complete(provider):
    url = provider.on("/", page(1, total=2), page(total=2))
    assert get(url, total="total", paginate={"page": "p"}).partial == ["total: 1 of 2 rows"]
    assert "max_pages" in get(provider.on("/", page(1)), max_pages=1, paginate={"page": "p"}).partial[0]
    with fails("incomplete_read", "Link"):
        get(provider.on("/", Reply(json={"data": []}, headers={"Link": '</2>; rel="next"'})))
    with fails("incomplete_read", "links.next"):
        get(provider.on("/", page(1, links={"next": "/2"})), paginate={"next_url": "link.next"})


@pytest.mark.parametrize(
    ("reply", "limits", "code"),
    [
        (Reply(body="x" * 200, headers={"Content-Length": 500}), {}, "provider_unavailable"),
        (Reply(hang_up=True), {}, "provider_unavailable"),
        (Reply(body='{"data": []}', drip=0.02), {"timeout": 0.4}, "transport_timeout"),
        (Reply(delay=30), {"timeout": 0.4}, "transport_timeout"),
        (
            Reply(body=gzip.compress(b" " * 10**7), headers={"Content-Encoding": "gzip"}),
            {"bytes": 10**6},
            "budget_exhausted",
        ),
        (Reply(503), {}, "provider_unavailable"),
        (Reply(401), {}, "authentication"),
        (Reply(403), {}, "authorization"),
        (Reply(403, headers={"x-ratelimit-remaining": 0}), {}, "provider_rate_limit"),
        (Reply(429, json={"error": {"code": "insufficient_quota"}}), {}, "provider_error"),
        (Reply(404), {}, "source_missing"),
        (Reply(206, json={"data": []}), {}, "provider_error"),
    ],
)
def test_faults_have_their_class(provider, reply, limits, code):
    with fails(code):
        get(provider.on("/", reply), meter=Meter(**limits))


def test_a_rate_limit_is_reported_with_no_second_request(provider):
    with fails("provider_rate_limit") as caught:
        get(provider.on("/", Reply(429, headers={"Retry-After": 3600})))
    assert (caught.value.retry_after, len(provider.requests)) == (3600, 1)


def test_a_token_is_refreshed_once(provider):
    tokens = provider.on("/token", *(Reply(json={"access_token": f"token-{n}"}) for n in range(5)))
    auth = {"oauth2": {"token_url": tokens, "client_id": "me", "client_secret": "s3cret"}}
    assert get(provider.on("/", page(1), Reply(401), page(2), page()), auth=auth, paginate={"page": "p"}) == [
        (1,),
        (2,),
    ]
    assert [request.headers["Authorization"][-1] for request in provider.seen("/")] == list("00111")
    with fails("authentication"):
        get(provider.on("/never", Reply(401)), auth=auth)
    assert len(provider.seen("/never")) == 2


def test_secrets_reach_no_message_or_log(provider, monkeypatch, caplog):
    monkeypatch.setenv("K", "hunter2/+&x")
    caplog.set_level(logging.INFO)
    url = provider.on("/", lambda r: Reply(400, body=f"{r.target} {r.query} {r.headers['Authorization']}"))
    with fails("provider_error") as caught:
        get(url.replace("//", "//me:hunter3@") + "?api_key=hunter4", params={"k": "${K}"})
    assert provider.requests[0].query == {"api_key": "hunter4", "k": "hunter2/+&x"}
    assert "hunter" not in caught.value.message + caplog.text


def test_short_keys_and_keys_in_a_path_stay_out_of_messages(provider, monkeypatch):
    monkeypatch.setenv("K", "hunt1")
    monkeypatch.setenv("URL", provider.on("/hunt2", lambda r: Reply(400, body=r.query["k"])))
    with fails("provider_error") as caught:
        get("${URL}", params={"k": "${K}"})
    assert "hunt" not in caught.value.message


def test_links_stay_on_allowed_hosts_and_credentials_at_home(provider):
    with Provider() as other:
        url = provider.on("/", Reply(302, headers={"Location": other.on("/", page(1)) + "?k=hunter2"}))
        options = {"auth": {"api_key": {"param": "k", "value": "hunter2"}}, "headers": {"X-Tenant": "t"}}
        with fails("egress_denied", "allowed_hosts"):
            get(url, **options)
        assert not other.requests
        assert get(url, allowed_hosts=["127.0.0.1"], **options) == [(1,)]
        assert not other.requests[0].query and "X-Tenant" not in other.requests[0].headers


def test_graphql_with_nested_fields_and_exact_numbers(provider):
    body = '{"data": {"edges": [{"node": {"v": %s}}], "info": {"end": "A", "more": %s}}}'
    url = provider.on("/", Reply(body=body % ("1884518522.1684267241", "true")), Reply(body=body % ("null", "false")))
    http = {"url": url, "graphql": {"query": "query($after: String) {edges}"}, "rows": "data.edges"}
    http["paginate"] = {"cursor": "data.info.end", "param": "after", "more": "data.info.more"}
    rows = read({"http": http, "columns": {"v": "node.v"}}, {"v": "decimal(20,10)?"})
    assert rows == [(Decimal("1884518522.1684267241"),), (None,)]
    assert provider.requests[1].json["variables"] == {"after": "A"}


def test_a_proxy_and_a_shared_rate_limit(provider):
    with Provider() as proxy:
        proxy.on("/", page(1))
        for _ in range(3):
            assert get(provider.url("/"), proxy=proxy.url(), rate_limit="1/500ms") == [(1,)]
        assert not provider.requests and proxy.requests[2].at - proxy.requests[0].at > 0.5


def test_nginx_with_tls_gzip_and_limit_req():
    with Nginx() as nginx:
        http = {"url": f"https://127.0.0.1:{nginx.port}/slow.csv", "ca_bundle": str(nginx.folder / "cert.pem")}
        with fails("authentication"):
            read({"http": {"url": http["url"]}}, ID)
        assert read({"http": http}, ID) == [(1,), (2,)]
        with fails("provider_rate_limit"):
            read({"http": http}, ID)


def test_datasette_paging(tmp_path):
    database = sqlite3.connect(tmp_path / "d.db")
    database.execute("create table t (id integer primary key)")
    database.executemany("insert into t values (?)", expected := [(number,) for number in range(250)])
    database.commit()
    database.close()
    with Datasette(tmp_path / "d.db") as server:
        url = f"http://127.0.0.1:{server.port}/d/t.json?_shape=objects"
        for paginate in ({"next_url": "next_url"}, {"link_header": True}, {"cursor": "next", "param": "_next"}):
            assert get(url, rows="rows", paginate=paginate) == expected


def model(provider, meter, reason="stop", **message):
    answer = {
        "choices": [{"finish_reason": reason, "message": message}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 5},
    }
    provider.on("/v1/chat/completions", Reply(json=answer))
    source = {"url": provider.url("/v1"), "model": "m", "prompt": "List", "prices": {"input": 0.15, "output": 2}}
    return read({"model": source}, ID, meter=meter)


def test_a_model_is_capped_before_the_call_and_charged_what_it_used(provider):
    with fails("budget_exhausted"):
        model(provider, Meter(tokens=100))
    assert not provider.requests
    assert model(provider, meter := Meter(), content=json.dumps({"rows": [{"id": 1}]})) == [(1,)]
    assert (meter.used["tokens"], meter.used["cost_units"]) == (15, 12)
    with fails("safety_refusal"):
        model(provider, Meter(), refusal="No.")
    with fails("incomplete_read"):
        model(provider, Meter(), "length", content='{"rows": []}')


def test_a_key_on_any_page_is_not_absent(provider):
    url = provider.on("/", page(1), Reply(json={"data": [{"id": 2, "amount": 5}]}), page(3), page())
    slot = {"http": {"url": url, "rows": "data", "paginate": {"page": "p"}}}
    (reason,) = read(slot, ID | {"amount": "number?", "tax": "number?"}).partial
    assert "'tax'" in reason


def test_running_out_of_sockets_is_not_the_providers_outage(provider, monkeypatch):
    def exhausted(*arguments, **options):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr("socket.create_connection", exhausted)
    with fails("limit_exceeded"):
        get(provider.on("/", page(1)))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_temporary_disk_is_our_failure(provider, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **options: open("/dev/full", "r+b"))  # noqa: SIM115
    with fails("storage_failure"):
        get(provider.on("/", Reply(body=b"x" * 5_000_000)), format="parquet")
    with fails("storage_failure"):
        url = provider.on("/", Reply(body="id\n" + "\n".join(map(str, range(100_000)))))
        read({"http": {"url": url, "format": "csv"}}, ID, identity=["id"])


@pytest.mark.parametrize(
    ("rest", "sign"),
    [
        ({"response_metadata": {"next_cursor": "A"}}, "response_metadata.next_cursor"),
        ({"shop": {"orders": {"pageInfo": {"hasNextPage": True}}}}, "hasNextPage"),
        ({"@odata.nextLink": "/2"}, "@odata.nextLink"),
        ({"_links": {"next": {"href": "/2"}}}, "_links.next"),
        ({"done": False}, "done"),
        ({"meta": {"total_pages": 2}}, "total_pages"),
        ({"totalCount": 2}, "totalCount"),
    ],
)
def test_a_page_that_says_more_follow_is_never_complete(provider, rest, sign):
    with fails("incomplete_read", sign):
        get(provider.on("/", page(1, **rest)))


def test_a_last_page_must_not_say_otherwise(provider):
    cursor = {"cursor": "c", "param": "c"}
    assert get(provider.on("/", page(1, next=None, done=True, total_pages=1, total_count=1, job={"done": False}))) == [
        (1,)
    ]
    assert len(get(provider.on("/", page(1, c="A"), page(2, total_pages=2, has_more=False)), paginate=cursor)) == 2
    with fails("incomplete_read", "has_more"):
        get(provider.on("/", page(1, c="A"), page(2, c=None, has_more=True)), paginate=cursor)
    with fails("incomplete_read", "no `c`"):
        get(provider.on("/", Reply(body="id\n1\n")), format="csv", paginate=cursor)


def test_pages_that_count_from_zero_lose_no_first_page(provider):
    url = provider.on("/", lambda r: page(*range(3)[int(r.query["p"]) :][:1], first=r.query["p"] == "0"))
    with fails("incomplete_read", "`paginate.start: 0`"):
        get(url, paginate={"page": "p"})
    assert get(url, paginate={"page": "p", "start": 0}) == [(0,), (1,), (2,)]


def test_page_zero_is_not_lost_when_the_api_gives_no_sign_of_it(provider):
    url = provider.on("/", lambda r: page(*range(3)[int(r.query["p"]) :][:1]))
    with fails("incomplete_read", "page 0 has rows"):
        get(url, paginate={"page": "p"})


@pytest.mark.parametrize("zero", [Reply(400), Reply(404), Reply(500), page(), page(1), page(2)])
def test_an_api_that_counts_from_one_may_answer_page_zero_as_it_likes(provider, zero):
    url = provider.on("/", lambda r: zero if r.query["p"] == "0" else page(*range(3)[int(r.query["p"]) :][:1]))
    assert get(url, paginate={"page": "p"}) == [(1,), (2,)]


@pytest.mark.parametrize(
    "escape",
    [
        json.dumps,
        html.escape,
        repr,
        quote_plus,
        lambda text: text.replace("/", "\\/"),
        lambda text: quote(text).lower(),
    ],
)
def test_an_echoed_secret_is_removed_however_it_is_escaped(provider, monkeypatch, escape):
    monkeypatch.setenv("K", "hunter/\"é+ <'2")

    def echo(request):
        return Reply(503, body=escape(" ".join([*request.query.values(), request.headers["Authorization"][6:], "end"])))

    with fails("provider_unavailable", "end") as caught:
        options = {"params": {"k": "${K}", "api_key": 998877}, "headers": {"Authorization": "Token hunter345"}}
        get(provider.on("/", echo), **options)
    assert "hunter" not in caught.value.message and "998877" not in caught.value.message
