"""Logging: a JSON object a line for collectors, plain text for people."""

import json
import logging
import sys
from datetime import UTC, datetime
from enum import StrEnum


class LogFormat(StrEnum):
    AUTO = "auto"  # text on a terminal, otherwise JSON
    JSON = "json"
    TEXT = "text"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def fields(**values: object) -> dict[str, object]:
    """Structured values for a log call: `log.info("retry", extra=fields(worker=name))`."""
    return {"fields": values}


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        level = [f"{record.levelname.lower()}:"] if record.levelno >= logging.WARNING else []
        # Values are quoted as JSON, so that a caller's text cannot forge a line.
        pairs = getattr(record, "fields", {}).items()
        values = [f"{key}={json.dumps(value, default=str)}" for key, value in pairs]
        return " ".join([*level, record.getMessage(), *values])


def configure(level: LogLevel, log_format: LogFormat) -> None:
    """Log to stderr. Libraries are heard only from `warning` up, unless the level is `debug`."""
    as_text = log_format is LogFormat.TEXT or (log_format is LogFormat.AUTO and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_TextFormatter() if as_text else _JsonFormatter())
    ours = logging.getLevelNamesMapping()[level.upper()]
    libraries = ours if level is LogLevel.DEBUG else max(ours, logging.WARNING)
    logging.basicConfig(level=libraries, handlers=[handler], force=True)
    for package in ("inferpool", "inferpool_operator", "inferpool_router", "inferpool_worker"):
        logging.getLogger(package).setLevel(ours)
