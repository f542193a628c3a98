"""Log lines as JSON, without exception text."""

import json
import logging
import traceback

from custos.evidence.records import timestamp


class JsonFormatter(logging.Formatter):
    """An exception's text may quote a call's arguments, so only its type and place are logged."""

    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "ts": timestamp(record.created),
            "level": record.levelname.lower(),
            "logger": record.name,
        }
        error = record.exc_info[1] if record.exc_info else None
        if error is None:
            entry["message"] = record.getMessage()
        else:
            # Libraries put the exception's text into the message's arguments or its later lines.
            entry["message"] = str(record.msg).partition("\n")[0].replace(str(error) or "\0", "…")
            entry["error"] = type(error).__name__
            entry["stack"] = [
                f"{f.filename}:{f.lineno} {f.name}" for f in traceback.extract_tb(error.__traceback__)
            ]
        return json.dumps(entry, ensure_ascii=False)
