"""Every error we raise on purpose. A message never holds a password or a row's content."""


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


class ReferredToByItself(DatabaseError):
    """A due row is referred to from its own source, perhaps from a day that must go first."""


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

    def __init__(self, subject: str, expected: object, found: object, period: str = "") -> None:
        where = f" in {period}" if period else ""
        super().__init__(f"{subject}{where}: expected {expected}, found {found}")
        self.subject = subject
        self.expected = str(expected)
        self.found = str(found)
        self.period = period

    @classmethod
    def require(cls, subject: str, expected: object, found: object) -> None:
        if expected != found:
            raise cls(subject, expected, found)
