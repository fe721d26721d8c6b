"""The log format of central and the pilot."""

import logging


class EveryLine(logging.Formatter):
    """Stamps each line, so that a busy service can log a batch of events in one call."""

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{self.formatTime(record, '%Y-%m-%dT%H:%M:%S%z')} {record.levelname} "
        return prefix + super().format(record).replace("\n", "\n" + prefix)


def log_to_stderr(level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(EveryLine())
    logging.basicConfig(level=level, handlers=[handler], force=True)
