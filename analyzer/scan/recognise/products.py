"""Matrix products: `linear` where one side is a weight, `matmul` otherwise."""

from dataclasses import dataclass

from iron_analyze.scan.recognise.group import (
    MATMULS,
    Group,
    Matrix,
    Unclaimed,
    distinct,
    is_stored,
    result_of,
    stored_weight,
)
from iron_analyze.scan.trace.graph import Node, Origin, Use


@dataclass(frozen=True)
class Product:
    """`batch` times, a `rows` by `inner` matrix times an `inner` by `columns` one."""

    left: Use
    right: Use
    addend: Use | None
    batch: int
    rows: int
    inner: int
    columns: int
    #: Whether `right` was the first operand of the call, so that both are read transposed.
    weight_first: bool = False

    @classmethod
    def of(cls, node: Node) -> "Product":
        *addend, left, right = node.inputs
        *batch, rows, inner = (1, *left.shape) if len(left.shape) == 1 else left.shape
        columns = right.shape[-1] if len(right.shape) > 1 else 1
        added = addend[0] if addend and node.argument("beta", 1) else None
        return cls(left, right, added, batch[0] if batch else 1, rows, inner, columns)

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.rows * self.inner * self.columns

    def weight_last(self) -> "Product":
        """The same product, transposed if its weight comes first."""
        if not is_stored(self.left) or is_stored(self.right):
            return self
        return Product(
            self.right,
            self.left,
            self.addend,
            self.batch,
            self.columns,
            self.inner,
            self.rows,
            True,
        )


def find_products(calls: Unclaimed) -> None:
    for node in calls.named(*MATMULS):
        product = Product.of(node).weight_last()
        nodes, addend = [node], product.addend
        is_linear = product.right.origin != Origin.ACTIVATION
        if is_linear and addend is None and (found := _bias_after(node, product.columns, calls)):
            nodes.append(found[0])
            addend = found[1]
        matrices = max(distinct(product.right) // max(product.inner * product.columns, 1), 1)
        group = Group(
            "linear" if is_linear else "matmul",
            nodes,
            node.call,
            [product.left, product.right, *filter(None, [addend])],
            result_of(node),
            {
                "rows": product.rows * product.batch // matrices,
                "in_features": product.inner,
                "out_features": product.columns,
                "bias": addend is not None,
                "batch": matrices if matrices > 1 else None,
            },
            product.flops,
        )
        group.parts = {"node": node, "addend": addend, "result": nodes[-1].output}
        weight = stored_weight(product.right)
        if weight is not None and len(weight.layout.shape) == 2:
            group.matrices = [Matrix(weight, "linear", (product.columns, product.inner), matrices)]
        calls.claim(group)


def _bias_after(node: Node, columns: int, calls: Unclaimed) -> tuple[Node, Use] | None:
    """torch adds the bias in a call of its own when the input is not contiguous."""
    add = calls.sole_user(node.output)
    if add is None or add.name != "add" or add.call is not node.call or len(add.inputs) != 2:
        return None
    bias = add.inputs[1]
    is_bias = bias.origin == Origin.WEIGHT and bias.layout.distinct == columns
    return (add, bias) if is_bias and add.argument("alpha") == 1 else None
