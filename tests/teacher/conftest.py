from tests.teacher.server import command, server

__all__ = ["command", "server"]
