"""Every error we raise on purpose. A message never holds a password or a row's content."""

_NO_FILE = "no such file"


class RetentionError(Exception):
    """Says what was found, what was needed and what to do."""

    exit_status = 1


class ConfigError(RetentionError):
    """The configuration or the command line is wrong, or does not fit the database."""

    exit_status = 2


class Refused(RetentionError):
    """Going on could lose or damage data."""


class Unavailable(RetentionError):
    """A fault that may pass by itself, so the step is worth trying again."""


class DatabaseError(RetentionError):
    """PostgreSQL rejected a statement."""

    def __init__(self, message: str, sqlstate: str | None = None) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate


class DatabaseUnavailable(DatabaseError, Unavailable):
    """The connection could not be made, or was lost."""


class LockedOut(DatabaseUnavailable):
    """Another session held a lock that we need for longer than we wait."""


class GaveWay(DatabaseUnavailable):
    """We ended a transaction, because another session was waiting for one of its locks."""

    def __init__(
        self,
        message: str = "We gave way to another session, such as a migration, that was waiting "
        "for one of our locks. Nothing is lost. Run again when it has finished.",
    ) -> None:
        super().__init__(message)


class StoreError(RetentionError):
    """The store rejected a request."""


class StoreUnavailable(StoreError, Unavailable):
    """The store could not be reached, or answered with a passing fault."""


class ObjectMissing(StoreError):
    """The store has nothing under this key."""


class ObjectCold(StoreError):
    """The object is in cold storage, and cannot be read now."""


class Mismatch(RetentionError):
    """A proof failed: the online rows, the manifest and the stored object do not agree."""

    def __init__(
        self, problem: str, cure: str, expected: object, found: object, period: str = ""
    ) -> None:
        super().__init__(f"{problem} {cure}")
        self.problem = problem
        self.cure = cure
        self.expected = str(expected)
        self.found = str(found)
        self.period = period
        """The time range that is affected, if it is less than the day."""


class Damage(Mismatch):
    """A stored file is missing, or is not what was written."""

    def __init__(self, key: str, fault: str, expected: object, found: object) -> None:
        cure = "Put it back from a bucket version or a copy."
        super().__init__(f"The file {key} {fault}.", cure, expected, found)
        self.key = key

    @classmethod
    def missing(cls, key: str) -> Damage:
        return cls(key, "is missing", key, _NO_FILE)

    @property
    def is_missing(self) -> bool:
        return self.found == _NO_FILE

    @classmethod
    def require(cls, key: str, what: str, expected: object, found: object) -> None:
        if expected != found:
            raise cls(key, f"is damaged: its {what} is {found}, not {expected}", expected, found)
