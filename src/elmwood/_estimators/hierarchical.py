"""ELMs of several layers: stacked autoencoders, subnetworks, receptive fields and ensembles."""

from typing import Any

from elmwood._estimators.base_hierarchical import BaseHierarchicalELM
from elmwood._estimators.classifier import ScoredClassifier
from elmwood._estimators.regressor import Regressor


class HierarchicalELMRegressor(BaseHierarchicalELM, Regressor):
    """An ELM of several layers for one or many numeric outputs, with no backpropagation.

    Parameters
    ----------
    layer_sizes : "auto", or a list in which each is a whole number or "auto"
        On a table, the last is the hidden layer under the readout, which "auto" grows, and those
        before are autoencoders. On images, each is a layer's number of filters.
    autoencoder : "orthogonal" (ML-ELM) or "sparse" (H-ELM)
    sparsity : float between 0 and 1
        As for `ELMAutoencoder`.
    node : "auto", or the name of a function of a projection, as for `ELMRegressor`
    direct_links : bool
        Whether the last layer and the readout see the inputs as well as their codes.
    subnetwork_size : None or int
        Makes each node of the last layer an ELM of this many nodes.
    image_shape : "auto", None, (height, width) or (height, width, channels)
        Asks for receptive fields. "auto" does so for a stack of images and, when `layer_sizes`
        is "auto", for columns that are plainly the pixels of square grey images.
    field_size : "auto" or int
        The side of the first layer's fields, in pixels.
    pooled_size : int
        The side of the grid that the last layer's fields are pooled onto.
    n_members : int
        The number of hierarchies that are averaged.
    alpha, scaling, random_state, dtype, device, verbose : as for `ELMRegressor`

    Attributes
    ----------
    layer_sizes_ : tuple of int
        Each layer's nodes or filters, from the inputs up, in the first member.
    image_shape_ : (height, width, channels), or None for a table
    alpha_ : float
        That of the last member.
    n_members_ : int

    References
    ----------
    .. [1] L. Kasun, H. Zhou, G.-B. Huang and C. Vong, "Representational learning with ELMs for big
       data", IEEE Intelligent Systems 28 (2013), 31–34.
    .. [2] J. Tang, C. Deng and G.-B. Huang, "Extreme learning machine for multilayer perceptron",
       IEEE Trans. Neural Netw. Learn. Syst. 27 (2016), 809–821.
    .. [3] G.-B. Huang, Z. Bai, L. Kasun and C. Vong, "Local receptive fields based extreme learning
       machine", IEEE Computational Intelligence Magazine 10 (2015), 18–29.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from elmwood import HierarchicalELMRegressor
    >>> X, y = make_friedman1(200, random_state=0)
    >>> HierarchicalELMRegressor((4, 50), direct_links=False).fit(X, y).layer_sizes_
    (4, 50)
    """

    def __init__(
        self,
        layer_sizes: Any = "auto",
        *,
        autoencoder: str = "orthogonal",
        sparsity: float = 0.2,
        node: str = "auto",
        direct_links: bool = True,
        subnetwork_size: int | None = None,
        image_shape: Any = "auto",
        field_size: int | str = "auto",
        pooled_size: int = 4,
        n_members: int = 1,
        alpha: float | str = "auto",
        scaling: str = "standard",
        random_state: Any = None,
        dtype: Any = "auto",
        device: str = "cpu",
        verbose: Any = False,
    ) -> None:
        self.layer_sizes = layer_sizes
        self.autoencoder = autoencoder
        self.sparsity = sparsity
        self.node = node
        self.direct_links = direct_links
        self.subnetwork_size = subnetwork_size
        self.image_shape = image_shape
        self.field_size = field_size
        self.pooled_size = pooled_size
        self.n_members = n_members
        self.alpha = alpha
        self.scaling = scaling
        self.random_state = random_state
        self.dtype = dtype
        self.device = device
        self.verbose = verbose

    def _is_bounded(self) -> bool:
        return self.node == self.alpha == "auto"


class HierarchicalELMClassifier(BaseHierarchicalELM, ScoredClassifier):
    """An ELM of several layers for classes, or for several 0/1 labels a row.

    The parameters are those of `HierarchicalELMRegressor`, and:

    class_weight : None, "balanced" or a dict from label to weight

    Attributes
    ----------
    classes_ : array
        The others are those of `HierarchicalELMRegressor`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from elmwood import HierarchicalELMClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> HierarchicalELMClassifier((3, 50), random_state=0).fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    _multilabel = True

    def __init__(
        self,
        layer_sizes: Any = "auto",
        *,
        autoencoder: str = "orthogonal",
        sparsity: float = 0.2,
        node: str = "auto",
        direct_links: bool = True,
        subnetwork_size: int | None = None,
        image_shape: Any = "auto",
        field_size: int | str = "auto",
        pooled_size: int = 4,
        n_members: int = 1,
        alpha: float | str = "auto",
        scaling: str = "standard",
        class_weight: Any = None,
        random_state: Any = None,
        dtype: Any = "auto",
        device: str = "cpu",
        verbose: Any = False,
    ) -> None:
        self.layer_sizes = layer_sizes
        self.autoencoder = autoencoder
        self.sparsity = sparsity
        self.node = node
        self.direct_links = direct_links
        self.subnetwork_size = subnetwork_size
        self.image_shape = image_shape
        self.field_size = field_size
        self.pooled_size = pooled_size
        self.n_members = n_members
        self.alpha = alpha
        self.scaling = scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.dtype = dtype
        self.device = device
        self.verbose = verbose
