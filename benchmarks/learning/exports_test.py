"""Every agent through every format of export. The suite converts only a few."""

from tests.training import export_test


class EveryExportTest(export_test.ExportTest):
    CONVERTED = tuple(export_test.CASES)
