"""Every gRPC method of every server refuses a caller that has no right to it."""

import contextlib
import re
from pathlib import Path

import grpc
import pytest

from access_support import SERVERS, TOKEN, WRONG_TOKENS, Fleet
from certificates import Authority
from support import ROOT

Code = grpc.StatusCode
SOURCES = ROOT / "src" / "headrace"


def found(pattern, files):
    """The methods come from the sources, so that a new one is tested too."""
    paths = (path for path in SOURCES.glob(files) if not path.stem.endswith("_test"))
    names = {name for path in paths for name in re.findall(pattern, path.read_text())}
    assert names
    return sorted(names)


def under(service, files):
    return [f"/{service}/{name}" for name in found(r'method == "(\w+)"', files)]


OURS = found(r'"(/headrace\.v1\.\w+/\w+)"', "**/*.[ch]*")
STOCK = {
    "dispatcher": under("tensorflow.data.DispatcherService", "compat/tf_data/gateway/*.cc"),
    "worker": found(r'"(/tensorflow\.data\.WorkerService/\w+)"', "compat/tf_data/gateway/*.h"),
    "coordinator": under("xla.coordination.CoordinationService", "compat/coordination/jax_*.cc")
    + under("tensorflow.CoordinationService", "compat/coordination/tensorflow_*.cc"),
    "server": found(r'"(/tensorflow\.\w+Service/\w+)"', "session/wire.h"),
}


@contextlib.contextmanager
def caller(server, holder=None, shows_certificate=True):
    """Gives a function that makes a call with an empty request. With a `holder`, over TLS."""
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    if holder:
        files = (holder.ca, holder.key, holder.cert)[: 3 if shows_certificate else 1]
        credentials = grpc.ssl_channel_credentials(*(Path(file).read_bytes() for file in files))
        channel = grpc.secure_channel(server.address, credentials, options)
    else:
        channel = grpc.insecure_channel(server.address, options)

    def call(method, token=None):
        """With a token, it calls as the first release did."""
        metadata = [("headrace-version", "1"), ("headrace-token-bin", (token or "").encode())]
        metadata = None if token is None else metadata
        return channel.unary_unary(method).future(b"", timeout=60, metadata=metadata)

    with channel:
        yield call


@pytest.mark.parametrize("encrypted", [False, True])
def test_a_trusted_caller_cannot_reach_our_protocols(authority, tmp_path, encrypted):
    holder = authority.issue() if encrypted else None
    with Fleet(
        tmp_path, holder and holder.variables(mutual=True), ("--trust", "127.0.0.1")
    ) as fleet:
        fleet.start_all()
        assert len(OURS) >= 5
        for kind in SERVERS:
            with caller(getattr(fleet, kind), holder) as call:
                for method in OURS:
                    assert call(method).code() == Code.UNIMPLEMENTED, (kind, method)
                    for token in (TOKEN, *WRONG_TOKENS):
                        refusal = call(method, token)
                        assert refusal.code() == Code.FAILED_PRECONDITION, (kind, method)
                        assert "caller version 1 (Headrace 0.1.0)" in refusal.details()
        assert TOKEN[1:-1] not in fleet.logs


@pytest.mark.parametrize(
    ("encrypted", "flags"), [(False, ()), (False, ("--trust", "127.0.0.2")), (True, ())]
)
def test_each_stock_method_refuses_an_untrusted_caller(authority, tmp_path, encrypted, flags):
    holder = authority.issue() if encrypted else None
    with Fleet(tmp_path, holder and holder.variables(mutual=True), flags) as fleet:
        fleet.start_all()
        for kind, methods in STOCK.items():
            with caller(getattr(fleet, kind), holder) as call:
                for method in methods:
                    refusal = call(method)
                    assert refusal.code() == Code.PERMISSION_DENIED, method
                    assert "--trust 127.0.0.1" in refusal.details()
                    # Nor is the token a way into these.
                    assert call(method, TOKEN).code() == Code.FAILED_PRECONDITION


def outcomes(fleet, *who, **options):
    """What comes of a method that no stock protocol has, at each server."""
    for kind, methods in STOCK.items():
        with caller(getattr(fleet, kind), *who, **options) as call:
            result = call(methods[0].rpartition("/")[0] + "/NoSuch")
            yield result.code(), result.details()


def codes(fleet, *who, **options):
    return {code for code, _ in outcomes(fleet, *who, **options)}


def test_with_tls_only_trusted_stock_clients_may_go_without(authority, tmp_path):
    holder = authority.issue()
    with Fleet(tmp_path, holder.variables(), ("--trust", "127.0.0.1")) as fleet:
        fleet.start_all()
        assert codes(fleet, holder, shows_certificate=False) == {Code.UNIMPLEMENTED}
        assert "not encrypted" not in fleet.logs
        assert codes(fleet) == {Code.UNIMPLEMENTED}
        for kind in SERVERS:
            assert "127.0.0.1 is not encrypted; --trust allows that" in getattr(fleet, kind).log
            with caller(getattr(fleet, kind)) as call:
                for method in OURS:
                    assert call(method).code() == Code.UNIMPLEMENTED


def test_with_tls_other_callers_in_the_clear_are_dropped(authority, tmp_path):
    with Fleet(tmp_path, authority.issue().variables(), ("--trust", "127.0.0.2")) as fleet:
        assert codes(fleet.start_all()) == {Code.UNAVAILABLE}
        for kind in SERVERS:
            getattr(fleet, kind).wait_for("turned away a caller at 127.0.0.1: .*--trust it")


def test_with_mutual_tls_trusted_callers_need_a_certificate_too(authority, tmp_path):
    holder, forger = authority.issue(), Authority(tmp_path).issue()
    forger.ca = authority.path
    with Fleet(tmp_path, holder.variables(mutual=True), ("--trust", "127.0.0.1")) as fleet:
        fleet.start_all()
        assert codes(fleet, holder) == {Code.UNIMPLEMENTED}
        assert codes(fleet, holder, shows_certificate=False) == {Code.UNAVAILABLE}
        assert codes(fleet, forger) == {Code.UNAVAILABLE}
        for code, message in outcomes(fleet):
            assert (code, "without --tls-mutual" in message) == (Code.PERMISSION_DENIED, True)
