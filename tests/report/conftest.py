from tests.report.pages import show

__all__ = ["show"]
