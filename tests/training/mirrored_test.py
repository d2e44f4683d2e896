"""`MirroredStrategy`, in processes that have two logical CPUs."""

from tests.training import fakes


class ProgramCase(fakes.TestCase):
    def assertPasses(self, name):
        with fakes.Forked("-m", "tests.training.mirrored_program", name) as child:
            self.assertEqual(child.wait(fakes.PATIENCE), 0, child.output[-8000:])
            self.assertRegex(child.output, r"(?m)^\[ +OK \] ")


class UpdatesTest(ProgramCase):
    def test_eager(self):
        self.assertPasses("EagerTest")

    def test_traced(self):
        self.assertPasses("TracedTest")


class RunsTest(ProgramCase):
    def test_trainers(self):
        self.assertPasses("TrainerTest")
