"""Reads the metrics that a running TPU program serves. So few fields are not worth generated code."""

import struct
from collections.abc import Iterator
from typing import Any

HBM_TOTAL = "tpu.runtime.hbm.memory.total.bytes"
HBM_USED = "tpu.runtime.hbm.memory.usage.bytes"
DUTY_CYCLE = "tpu.runtime.tensorcore.dutycycle.percent"
_METHOD = "/tpu.monitoring.runtime.RuntimeMetricService/GetRuntimeMetric"
_TIMEOUT = 0.5
_FIXED_SIZES = {1: 8, 5: 4}


class MetricsClient:
    """Raises ImportError without grpcio."""

    def __init__(self, port: int) -> None:
        import grpc

        self._failure = grpc.RpcError
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 2000)]
        self._channel = grpc.secure_channel(f"127.0.0.1:{port}", grpc.local_channel_credentials(), options)
        self._call = self._channel.unary_unary(_METHOD)

    def read(self, name: str) -> list[float]:
        """In the order of the program's devices. Empty if it does not answer."""
        try:
            reply = self._call(bytes([0x0A, len(name)]) + name.encode(), timeout=_TIMEOUT)
            metrics = [value for number, value in _fields(_field(reply, 1)) if number == 3]
            return [value for _, value in sorted(map(_device_and_value, metrics))]
        except (self._failure, LookupError, TypeError, struct.error):
            return []

    def close(self) -> None:
        self._channel.close()


def _device_and_value(metric: bytes) -> tuple[int, float]:
    gauge = dict(_fields(_field(metric, 3)))
    return _field(_field(_field(metric, 1), 2), 3), struct.unpack("<d", gauge[1])[0] if 1 in gauge else gauge[2]


def _field(message: bytes, number: int) -> Any:
    return dict(_fields(message))[number]


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    position = 0

    def varint() -> int:
        nonlocal position
        value = shift = 0
        while True:
            byte, position = message[position], position + 1
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return value

    while position < len(message):
        number, kind = divmod(varint(), 8)
        if kind == 0:
            yield number, varint()
        else:
            size = varint() if kind == 2 else _FIXED_SIZES[kind]
            yield number, message[position : (position := position + size)]
