"""The one way in which a training fails that trying again cannot mend."""


class Diverged(Exception):
    """A loss, gradient or probability is not finite. The last checkpoint is left as it was."""
