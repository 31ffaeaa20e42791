"""The queue's parts that need no server: URLs, keys, messages and slots."""

from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jevfilter import ConfigError, RedisJudge, Request, YesNo, resolve_judge
from jevfilter.broker import messages
from jevfilter.broker.address import parse
from jevfilter.core import serialization
from jevfilter.services.inference.limits import ConcurrencyLimits

any_text = st.text(st.characters() | st.sampled_from("\ud83d\ude00:{}* %"))


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("redis://host", "redis://host:6379"),
        ("redis://:secret@Host:1/0", "redis://host:1"),
        ("rediss://me:secret@[::1]/2?model=a/b", "rediss://me@[::1]:6379/2?model=a/b"),
        ("redis://h?lane=bulk&tenant=a%20b", "redis://h:6379?tenant=a+b&lane=bulk"),
        (
            "redis+sentinel://:secret@a,b:1/main/3?sentinel_password=secret",
            "redis+sentinel://a:26379,b:1/main/3",
        ),
        ("redis+cluster://a/0", "redis+cluster://a:6379"),
        (
            "rediss+cluster://me:secret@a:1,[::1]?model=b",
            "rediss+cluster://me@a:1,[::1]:6379?model=b",
        ),
    ],
)
def test_a_name_holds_all_but_the_passwords(url, name):
    assert resolve_judge(url).name == resolve_judge(name).name == name


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("redis", "starts with redis://"),
        ("redis://", "needs a host"),
        ("redis://host:port", "a port that is a number"),
        ("redis://host/first", "DATABASE"),
        ("redis://a:1,b:2", "a port that is a number"),
        ("redis+sentinel://host", "SERVICE"),
        ("redis+cluster://host/1", "no database"),
        ("redis://host?modle=a", "Did you mean 'model'"),
        ("redis://host?lane=fast", "lane: must be"),
        ("redis://host?patience=-1", "patience: must be"),
        ("redis://host?ssl_ca_certs=a", "rediss"),
        ("rediss://host?ssl_ca_certs=nowhere.pem", "ssl_ca_certs: .* file"),
    ],
)
def test_a_wrong_url_names_its_fault(url, message):
    with pytest.raises(ConfigError, match=message):
        resolve_judge(url)


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_login_survives_percent_encoding(user, password):
    address, _ = parse(f"redis://{quote(user, safe='')}:{quote(password, safe='')}@host")
    assert (address.username, address.password) == (user, password)


@given(st.lists(st.sampled_from([*"/?#@:[]&=,% \n", "secret", "1"]), max_size=6).map("".join))
def test_a_password_that_was_not_encoded_is_never_shown(password):
    try:
        shown = RedisJudge(f"redis://me:{password}@host").name
    except ConfigError as error:
        shown = str(error)
    assert "secret" not in shown


@given(any_text, any_text, st.sampled_from(messages.LANES))
def test_any_tenant_and_fingerprint_make_a_key_that_reads_back(tenant, fingerprint, lane):
    pool = messages.pool_key("p:{a:in:b}", fingerprint)
    key = messages.stream_key(pool, lane, tenant).encode()
    assert messages.read_stream_key(key) == (pool, lane, tenant)
    assert key.count(b"{") == 1
    assert b" " not in key


@given(any_text, any_text, st.floats(allow_nan=False, allow_infinity=False))
def test_any_request_reads_back(text, context, bias):
    request = Request(text=text, context=context, questions={"q": YesNo(text="a", bias=bias)})
    assert serialization.decode(Request, serialization.encode_request(request)) == request


@given(st.binary() | st.text('{}[]":,1etx').map(str.encode))
def test_other_bytes_are_no_request(data):
    assert serialization.decode(Request, data) is None


def fill(slots, waiting):
    """Take as exchange.lua does."""
    offer, taken = slots.offer(), []

    def take(lane, goal):
        taken.extend([lane] * (lane in waiting) * (min(goal, offer.room) - len(taken)))

    take("bulk", offer.bulk_owed)
    take("interactive", len(taken) + offer.interactive)
    take("bulk", offer.spare)
    slots.take(taken)
    return taken


@given(st.integers(1, 100), st.sampled_from([0.05, 0.1, 0.5]), st.randoms(use_true_random=True))
def test_with_both_lanes_full_the_judge_stays_fed_and_bulk_gets_its_share(capacity, share, rng):
    slots, held, taken = ConcurrencyLimits(capacity, share), [], []
    while len(taken) < 3000:
        new = fill(slots, {"interactive", "bulk"})
        held += new
        taken += new
        assert capacity <= len(held) <= capacity + 4 + max(1, capacity // 8)
        for _ in range(rng.randint(1, capacity)):
            slots.release(held.pop(rng.randrange(len(held))))
    assert taken[500:].count("bulk") / len(taken[500:]) == pytest.approx(share, abs=0.03)


@given(st.integers(1, 256))
def test_an_idle_worker_takes_no_more_of_a_burst_than_it_can_run(capacity):
    assert len(fill(ConcurrencyLimits(capacity, 0.1), {"interactive"})) == capacity
