import numpy as np
from sklearn.linear_model import ElasticNet
from sklearn.utils.estimator_checks import parametrize_with_checks

import invwidgets as iw
from tests.helpers import blobs


@parametrize_with_checks([iw.SparseLinearClassifier(), iw.SparseLinearClassifier(scale=None)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_estimator_is_the_elastic_net_with_its_scale_folded_in():
    features, labels = blobs()
    spread = np.sqrt(features.var(0).mean())
    theirs = ElasticNet(0.2, l1_ratio=0.5, tol=1e-12).fit(features / spread, np.eye(3)[labels])
    ours = iw.SparseLinearClassifier(0.2, l1_ratio=0.5).fit(features, labels)
    np.testing.assert_allclose(ours.coef_, theirs.coef_ / spread, atol=1e-8)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-8)
    assert (ours.coef_ == 0).any()
