"""What every op tells the layers above: its arguments, its geometry, what it saves, and its stock form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar, Literal, NamedTuple

from torch import Tensor

from dnnl_ops.problem.geometry import Geometry, Sizes

Family = Literal["pooling", "padding", "convolution", "channels", "linear", "resampling"]
Args = tuple[Any, ...]
Size = int | tuple[int, ...] | list[int]
Operands = Sequence[Tensor | None]  # an op's tensors beside its input, such as a weight or a grid

# The op, its input, its operands, its other arguments, and whether the caller wants indices.
Request = tuple["Op", Tensor, Operands, Args, bool]
# Takes the arguments of a function of torch.nn.functional, and gives None if no op of ours fits them.
# It runs on every call, before anything is known of the tensors.
Signature = Callable[..., Request | None]


class Defaulted(Exception):
    """From a signature, where stock warns of a default: the warning, then the call's arguments in full."""


class Autocast(Enum):
    """What CPU autocast does to the op's tensors."""

    NOTHING = auto()
    FLOAT32 = auto()
    LOWER = auto()


class Aten(NamedTuple):
    """The names of the aten ops that our kernels replace in the dispatcher."""

    forward: str = ""
    backward: str = ""
    composite: str = ""  # an op above `forward` that can skip it, or do with less
    gradients: str = ""  # in the place of `backward`, for an op with operands


@dataclass(frozen=True, eq=False)
class Op(ABC):
    family: ClassVar[Family]
    stem: ClassVar[str]  # the name without its rank
    function: ClassVar[str]  # the name of its autograd Function, which graphs and profiles show
    schema: ClassVar[str] = ""  # the arguments after the input of torch.ops.dnnl_ops.NAME, {0} for the rank
    operands: ClassVar[tuple[str, ...]] = ()  # the tensors that follow the input. They open the schema
    has_indices: ClassVar[bool] = False  # whether it picks elements, and its backward needs to know which
    takes_quantized: ClassVar[bool] = False  # whether its result is elements of the input, at the same scale
    # Whether its backward takes the layout from the gradient, and only the shape from the input.
    follows_gradient: ClassVar[bool] = False
    writes_operands: ClassVar[bool] = False
    joins_gradients: ClassVar[bool] = False  # whether its backward kernel gives the operands' gradients too
    saves_as_stock: ClassVar[bool] = (
        True  # If not, calls under checkpointing and other such hooks are stock's.
    )

    rank: int
    autocast: Autocast = Autocast.NOTHING

    @property
    def name(self) -> str:
        return f"{self.stem}{self.rank}d"

    @abstractmethod
    def check(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> Geometry:
        """The geometry of a call, or InvalidCall. It reads only sizes, strides and dtypes."""

    @abstractmethod
    def stock_forward(self, input: Tensor, operands: Operands, args: Args, indexed: bool) -> Any:
        """Stock's output, with its indices if they are asked for."""

    @abstractmethod
    def stock_backward(
        self, geometry: Any, grad: Tensor, input: Any, indices: Tensor | None, operands: Operands
    ) -> Tensor:
        """Stock's gradient of the input, from what `saved` kept. It can be differentiated again."""

    def stock_gradients(
        self, geometry: Any, grad: Tensor, input: Any, operands: Operands, wanted: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        """Stock's gradients of the input and of each operand. An op that has operands overrides this."""
        return (self.stock_backward(geometry, grad, input, None, operands),)

    def operand_gradient(self, geometry: Any, name: str) -> tuple[Sizes, Sizes]:
        """The shape and the strides of stock's gradient of an operand."""
        raise NotImplementedError

    def with_gradient(self, geometry: Any, strides: Sizes) -> Geometry:
        """The geometry of a backward pass. If it follows the gradient, its kernels read that in place."""
        return geometry

    def autocast_of(self, indexed: bool) -> Autocast:
        return self.autocast

    def saved(self, geometry: Any, input: Tensor, operands: Operands) -> tuple[Tensor | None, ...]:
        """The input and the operands, with None for each that stock does not save for backward."""
        return input, *operands

    def as_stock_saves(self, geometry: Any, saved: Operands) -> Operands:
        """What `saved` kept and the indices, in the order and the shapes in which stock saves them."""
        return saved

    def from_stock_saves(self, geometry: Any, saved: Operands) -> Operands:
        """Undoes `as_stock_saves`."""
        return saved

    @property
    def aten(self) -> Aten:
        return Aten()

    def from_aten(self, args: Args) -> tuple[Operands, Args]:
        """The operands and `check`'s arguments, from what follows the input of aten's forward op."""
        return (), args

    def from_aten_backward(self, grad: Tensor, args: Args) -> tuple[Tensor, Args, Tensor | None]:
        """The input or its like, `check`'s arguments and the indices, from those of aten's backward op."""
        return args[0], args[1:], None
