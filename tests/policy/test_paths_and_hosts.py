import pytest

from tests.policy.helpers import UNJUDGEABLE as U
from tests.policy.helpers import truth


@pytest.mark.parametrize(
    "condition, value, expected",
    [
        ({"prefix": "/app/"}, "/app/a..b", True), ({"prefix": "/app/"}, "/app/a/../b", True),
        ({"prefix": "/app/"}, "/app/", True), ({"prefix": "/app/"}, "/app/../key", U),
        ({"prefix": "/app/"}, "/app/a\\..\\..\\key", U), ({"prefix": "/app/"}, "/app/a\\b/../../key", U),
        ({"prefix": "/etc/"}, "/tmp/../etc/x", U), ({"prefix": "/etc/"}, "//etc/x", U),
        ({"prefix": "/etc/"}, "a/../../etc/x", U), ({"prefix": "/etc/"}, "~/../../etc/x", U),
        ({"prefix": "/etc/"}, "/notes.txt", False), ({"prefix": "/etc/"}, "/..notes", False),
        ({"prefix": "./docs/"}, "./docs/a", True), ({"prefix": "./docs/"}, "./docs/../a", U),
        ({"prefix": "./"}, "./a", True), ({"prefix": "./"}, "./../a", U), ("./*", "./../a", U),
        ({"prefix": "~/app/"}, "~/app/a", True), ({"prefix": "~/app/"}, "~/app/../../app/a", U),
        ({"prefix": "/home/a/."}, "/home/a/.ssh", True), ({"prefix": "/home/a/."}, "/home/a/docs", False),
        ({"prefix": "https://"}, "https://example.com/a/../b", True),
        ({"prefix": "https://example.com/v1/"}, "https://example.com/v1/%2E%2e/admin", U),
        ({"prefix": "https://example.com/v1/"}, "https://example.com/v1/..\\admin", U),
        ({"prefix": "https://example.com/v1/"}, "https://example.com/v1/.\t./admin", U),
        ({"prefix": "https://example.com/v1/"}, "https://example.com/v1/a?next=/../../b", True),
        ("/app/*.md", "/app/../a.md", U), ("/app/*.md", "/app/b/a.md", True), ("*.md", "../a.md", True),
        ("/etc/shadow", "/etc/./shadow", U), ({"eq": "/etc/shadow"}, "/etc//shadow", U),
        ({"not_in": ["/etc/shadow"]}, "/etc/x/../shadow", U), ({"ne": "/etc/shadow"}, "/etc/hosts", True),
    ],
)  # fmt: skip
def test_text_with_a_slash_must_match_both_as_written_and_resolved(condition, value, expected):
    assert truth({"args.x": condition}, {"x": value}) == expected


@pytest.mark.parametrize(
    "folder, value, expected",
    [
        ("/app", "/app", True), ("/app/", "/app/a", True), ("/app", "/app-old/a", False), ("/", "/a", True),
        ("/app", "/tmp/../app//a", True), ("/app", "/app/../a", False), ("/app", "a", U), ("/app", "~/a", U),
        ("/app", "", U), ("/app", "/app/..\\a", U), ("/app", "file:///app/a", U),
        ("docs", "./docs/a", True), ("docs", "src/a", False),
        ("docs", "/x/docs/a", U), ("docs", "../x/docs/a", U),
        (".", "a/b", True), (".", "a/../..", U), (".", "C:\\a", U), (".", "https://example.com/", U),
        ("..", "../../a", U), ("~/app", "~/app/a", True), ("~", "~/../a", U), ("~", "~other/a", U),
        ("s3://bucket/a", "s3://bucket/a/b", True), ("s3://bucket/a", "s3://other/../bucket/a/b", False),
    ],
)  # fmt: skip
def test_under_resolves_first_and_compares_whole_segments(folder, value, expected):
    assert truth({"args.x": {"under": folder}}, {"x": value}) == expected


@pytest.mark.parametrize(
    "context, expected", [({"root": "/app"}, True), ({"root": "/ap"}, False), ({"root": ""}, U), (None, U)]
)
def test_the_folder_may_come_from_the_call(context, expected):
    assert truth({"args.x": {"under": "$context.root"}}, {"x": "/app/a"}, context=context) == expected


@pytest.mark.parametrize(
    "url, expected",
    [
        ("https://EXAMPLE.com.:8443/a", True),
        ("https://a.b.example.org", True), ("https://example.org", False),
        ("https://example.com.example.net/", False), ("https://example.com@example.net/", False),
        ("https://user:pw@example.com/", True), ("https://example.net#@example.com", False),
        ("https://example.net/?a=.example.org", False), ("https://ｅxample。com/", True),
        ("https://xn--bcher-kva.example/", True), ("https://BÜCHER.example/", True),
        ("http://192.0.2.1/", True), ("http://[::ffff:192.0.2.1]/", True),
        ("http://[2001:DB8:0::1]:80/", True),
        ("example.com/a", U), ("//example.com", U), ("https:///example.com", U), (" https://example.com", U),
        ("https://example.net\\@example.com/", U), ("https://a@example.net@example.com/", U),
        ("https://exam\tple.com/", U), ("https://%65xample.com/", U), ("https://example.com../", U),
        ("https://example.net／.example.org/", U), ("https://straße.example.org/", U),
        ("http://3221225985/", U), ("http://0xc0.0.2.1/", U), ("http://192.0.2.01/", U),
    ],
)  # fmt: skip
def test_host_reads_a_url_as_clients_do_or_not_at_all(url, expected):
    hosts = ["Example.com", "*.example.org", "bücher.example", "192.0.2.1", "2001:db8::1"]
    assert truth({"args.x": {"host": hosts}}, {"x": url}) == expected
