from tests.helpers import quietly


def analyzed(*arguments, **options):
    """`quietly` with few values of λ, since these tests are about what reaches the analysis."""
    return quietly(*arguments, lambdas=2, **options)
