"""Functions that read and write state, as text. Each runs in a fresh copy of `SETUP`."""

import functools

SETUP = """
import abc, argparse, collections, configparser, contextlib, copy, dataclasses, datetime, decimal, enum
import fractions, functools, io, itertools, json, logging, math, operator, optparse, os, pathlib, queue
import random, secrets, sys, threading, time, types, typing, warnings, weakref
import mpmath
import numpy as np
import dualad as ad
k = 2.0
table = np.full(1000, 2.0)
view = table[5:10]
records = np.array([(2.0,)], [("k", float)])
record = records[0]
masked = np.ma.array([2.0, 4.0], mask=[False, True])
boxed = np.array([2.0], object)
nested = {"a": [1, {"k": 2.0}], "out": pathlib.Path("results"), "calls": 0}
ordered = collections.OrderedDict(a=2.0, b=3.0)
defaulted = collections.defaultdict(lambda: k)
space = types.SimpleNamespace(k=2.0, calls=0)
module = types.ModuleType("settings")
module.k, module.calls = 2.0, 0
def helper(x, k=2.0): return k * x
def outer(x): return helper(x)
class Model:
    k = 2.0
    @property
    def slope(self): return self.k
    def __call__(self, x): return self.slope * x
model = Model()
@dataclasses.dataclass(slots=True)
class Slots:
    k: float
slots = Slots(2.0)
def closure():
    k = 2.0
    def change(value):
        nonlocal k
        k = value
    return (lambda x: k * x), change
closed, change = closure()
class Stiff(Model):
    k = 3.0
class Derived(Model): pass
class Meta(type):
    k = 2.0
class Governed(metaclass=Meta): pass
class Forgetful:
    __slots__ = ("k",)
    def __reduce__(self): return Forgetful, ()
forgetful = Forgetful()
forgetful.k = 2.0
class Built:
    def __init__(self): self.gain = k
    @classmethod
    def anew(cls): return cls()
built = Built()
class Summed:
    def sum(self, **_): return k
class Scaled(dict):
    def __getitem__(self, key): return k * super().__getitem__(key)
scaled = Scaled(mass=1.0)
def tagged(x): return tagged.k * x
tagged.k = 2.0
served = types.ModuleType("served")
served.__getattr__ = lambda name: k
beam = types.SimpleNamespace(load=2.0, time=np.ones(1), random=1.0)
read_k, getter, has = operator.attrgetter("k"), operator.attrgetter, hasattr
spelled, missing = "k", "extra"
cached, recent = functools.cache(lambda: k), functools.lru_cache(2)(lambda: k)
universal, vectorized = np.frompyfunc(lambda a: a * k, 1, 1), np.vectorize(lambda a: a * k, [float])
line = np.poly1d([2.0, 0.0])
@contextlib.contextmanager
def managed(): yield k
def matched(x):
    match model:
        case Model(k=found): return found * x
Point = collections.namedtuple("Point", "x y")
class Pair(typing.NamedTuple):
    x: float
    y: float
class Phase(enum.Enum):
    SOLID, LIQUID = 1, 2
point, pair, phase = Point(2.0, 0.0), Pair(2.0, 0.0), Phase.LIQUID
logger, lock, stream = logging.getLogger("model"), threading.Lock(), io.StringIO()
calls, history, tally, counts = 0, [], collections.Counter(), np.zeros(2)
def logs(x):
    history.append(x)
    return k * x
def counts_calls(x):
    global calls
    calls += 1
    calls = calls + 1
    nested["calls"] += 1
    module.calls += 1
    space.calls = space.calls + 1
    tally["f"] += 1
    counts[0] += 1
    stream.write(f"{x}")
    return nested["a"][1]["k"] * x * space.k / module.k
@dataclasses.dataclass
class Statistics:
    k: float = 2.0
    nfev: int = 0
    def loss(self, x):
        self.nfev += 1
        return self.k * x
@dataclasses.dataclass(frozen=True)
class Run:
    k: float
    folder: pathlib.Path
    @functools.cached_property
    def gain(self): return self.k * k / 2
run = Run(2.0, pathlib.Path())
def counted(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        wrapper.calls += 1
        return function(*args, **kwargs)
    wrapper.calls = 0
    return wrapper
decorated = counted(outer)
waiting = queue.Queue()
for _ in range(9): waiting.put(float(_ // 2))
class Fit(abc.ABC):
    def __init__(self):
        self.started, self.path, self.rng = time.time(), pathlib.Path("fit"), np.random.default_rng()
        self.time, self.nfev, self.trace, self.stats = np.full(1, 2.0), 0, [], {"n": 0}
    def save(self): open(self.path, "w").write(str(self.nfev))
    def step(self): self.best = self.rng.normal()
    def loss(self, x):
        self.nfev += 1
        self.stats["n"] += 1
        self.trace.append(x if self.time[0] else None)
        self.last = x
        return self.time[0] * x
class Refit(Fit):
    def loss(self, x): return super().loss(x)
fit = Refit()
def seeds(x):
    np.random.seed(0)
    random.seed(0)
    return 2 * x + 0 * np.random.rand() * random.random()
memo, scratch = {}, np.zeros(1)
def memoises(x):
    if "k" not in memo: memo["k"] = k
    return memo["k"] * x
def uses_scratch(x):
    scratch[:] = k
    space.kept = x
    return space.kept * scratch[0]
def imports(x):
    import numpy
    from math import sqrt
    return sqrt(4) * numpy.abs(x)
def guarded(x):
    with lock, np.errstate(all="ignore"), warnings.catch_warnings():
        logger.debug("at %s", x)
        print(end="", file=sys.stderr)
        return 2 * x + 0 * sys.float_info.epsilon
rng, legacy, pythons = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
batches, stack, ring = itertools.cycle([1.0, 1.0, 3.0]), [1.0] * 99, collections.deque([1.0, 1.0, 2.0])
numbers = (float(i // 2) for i in itertools.count())
def anneals(x):
    global calls
    calls += 1
    return x * (1 if calls < 3 else 2)
def flips(x):
    global k
    k = -k
    return k * x if x > 1.5 else k
def warms(x):
    old, model.last = getattr(model, "last", 0.0), x
    return x + old
def turns(x):
    ring.rotate()
    return x * ring[0]
def decays(x):
    table[5] *= 0.5
    return x * view[0]
def aliased(x, alias=history):
    history.append(1)
    return x * len(alias)
def once(x):
    first, space.k = space.k == 2, 0.0
    return x * (2 if first else 1)
options, latch = argparse.Namespace(k=2.0), threading.Lock()
settings = collections.ChainMap({}, {"k": 2.0})
volume = logging.Logger("model", logging.INFO)
plain = Statistics()
class Stepper:
    __slots__ = ("n",)
    def __init__(self): self.n = 0
    def __call__(self, x):
        self.n += 1
        return x * (self.n // 3)
"""

#: A function with slope 2, and a change that makes it 3
CHANGES = [
    ("lambda x: k * x", "k = 3.0"),
    ("lambda x: sum(k * x for _ in range(1))", "k = 3"),
    ("lambda x: table[777] * x", "table[777] = 3.0"),
    ("lambda x: view[0] * x", "table[5] = 3.0"),
    ("lambda x: record['k'] * x", "records['k'].fill(3.0)"),
    ("lambda x: float(masked.mean()) * x", "masked.mask[1] = False"),
    ("lambda x: boxed[0] * x", "boxed[0] = 3.0"),
    ("lambda x: nested['a'][1]['k'] * x", "nested['a'][1]['k'] = 3.0"),
    ("lambda x: nested['a'][-1]['k'] * x", "nested['a'].append({'k': 3.0})"),
    ("lambda x: next(iter(ordered.values())) * x", "ordered.move_to_end('a')"),
    ("lambda x: defaulted['k'] * x", "k = 3.0; defaulted.clear()"),
    ("lambda x: scaled['mass'] * x", "k = 3.0"),
    ("lambda x: space.k * x", "space.k = 3.0"),
    ("lambda x: module.k * x", "module.k = 3.0"),
    ("lambda x: getattr(module, 'k') * x", "module.k = 3.0"),
    ("lambda x: vars(model).get(spelled, 2.0) * x", "model.k = 3.0"),
    ("lambda x: slots.k * x", "slots.k = 3.0"),
    ("lambda x: dataclasses.astuple(slots)[0] * x", "slots.k = 3.0"),
    ("lambda x: abs(2) * x", "abs = lambda n: n + 1"),
    ("outer", "def helper(x): return 3 * x"),
    ("outer", "helper.__defaults__ = (3.0,)"),
    ("model", "model.k = 3.0"),
    ("model.__call__", "Model.k = 3.0"),
    ("functools.partial(lambda t, x: t[0] * x, table)", "table += 1"),
    ("functools.singledispatch(lambda x: k * x)", "k = 3.0"),
    ("np.errstate(all='ignore')(lambda x: k * x)", "k = 3.0"),
    ("lambda x: managed().__enter__() * x", "k = 3.0"),
    ("closed", "change(3.0)"),
    ("matched", "model.k = 3.0"),
    ("model", "model.__dict__ = {'k': 3.0}"),
    ("model", "model.__class__ = Stiff"),
    ("Derived()", "Derived.__bases__ = (Stiff,)"),
    ("lambda x: Governed.k * x", "Meta.k = 3.0"),
    ("lambda x: Built().gain * x", "k = 3.0"),
    ("lambda x: built.anew().gain * x", "k = 3.0"),
    ("lambda x: type(built)().gain * x", "k = 3.0"),
    ("lambda x, total=np.sum: total(Summed()) * x", "k = 3.0"),
    ("lambda x: forgetful.k * x", "forgetful.k = 3.0"),
    ("tagged", "tagged.__dict__ = {'k': 3.0}"),
    ("lambda x: served.slope * x", "k = 3.0"),
    ("lambda x: (2 + hasattr(module, 'extra')) * x", "module.extra = None"),
    ("lambda x: operator.attrgetter('k')(module) * x", "module.k = 3.0"),
    ("lambda x: read_k(module) * x", "module.k = 3.0"),
    ("lambda x: getter(spelled)(module) * x", "module.k = 3.0"),
    ("lambda x: module.__getattribute__('K'.lower()) * x", "module.k = 3.0"),
    ("lambda x: (2 + has(module, missing)) * x", "module.extra = None"),
    ("lambda x: (2 + (missing in dir(module))) * x", "module.extra = None"),
    ("lambda x: beam.load * x", "beam.load = 3.0"),
    ("lambda x: cached() * x", "k = 3.0; cached.cache_clear(); cached()"),
    ("lambda x: recent() * x", "k = 3.0; recent.cache_clear(); recent()"),
    ("lambda x: universal(1.0) * x", "k = 3.0"),
    ("lambda x: float(vectorized(1.0)) * x", "k = 3.0"),
    ("lambda x: line(1.0) * x", "line.coeffs[0] = 3.0"),
    ("lambda x: (2.0 if copy.deepcopy(rng).random() > 0.5 else 3.0) * x", "rng.random()"),
    ("lambda x: run.gain * x", "k = 3.0; del vars(run)['gain']"),
    ("decorated", "helper.__defaults__ = (3.0,)"),
    ("memoises", "memo['k'] = 3.0"),
    ("uses_scratch", "k = 3.0"),
    ("logs", "k = 3.0"),
    ("counts_calls", "space.k = 3.0"),
    ("fit.loss", "fit.time[0] = 3.0"),
    ("lambda x: options.k * x", "options.k = 3.0"),
    ("lambda x: settings['k'] * x", "settings.maps[0]['k'] = 3.0"),
    ("lambda x: (2 + (volume.level < logging.INFO)) * x", "volume.setLevel(logging.DEBUG)"),
    ("lambda x: (2 + latch.locked()) * x", "latch.acquire()"),
    ("lambda x: float('{0.k}'.format(model)) * x", "model.k = 3.0"),
    ("lambda x: (2 + (plain != Statistics())) * x", "plain.k = 5.0"),
    ("ad.checkpoint(closed)", "change(3.0)"),
    ("ad.jit(closed)", "change(3.0)"),
    ("ad.adapt(model)", "model.k = 3.0"),
    ("ad.derivative(lambda x: k * x**4 / 24, 3)", "k = 3.0"),
]

#: A function with slope 2 that is run once, and something that does not concern it
STEADY = [
    ("lambda x: beam.load * beam.time[0] * beam.random * x", "beam = copy.deepcopy(beam)"),
    ("lambda x: k * x", "k = float('2')"),
    ("logs", "history.clear()"),
    ("counts_calls", "calls = 0; nested['out'] = None"),
    ("fit.loss", "fit.step(); fit.trace.clear()"),
    ("Statistics().loss", "pass"),
    ("lambda x, note=history.append: note(x) or 2 * x", "history.clear()"),
    ("lambda x: point.x * pair.x * x / phase.value if phase is Phase.LIQUID else 0", "pass"),
    ("lambda x: math.sqrt(4) * np.r_[1.0, 2.0][0] * np.linalg.norm(np.ones(1)) * x", "pass"),
    ("lambda x: float(fractions.Fraction(4, 2) * mpmath.exp(0)) * x", "pass"),
    ("lambda x: (datetime.date(2020, 1, 3) - datetime.date(2020, 1, 1)).days * x", "pass"),
    ("lambda x, run=Run(2.0, pathlib.Path('out')): run.k * x", "pass"),
    ("decorated", "decorated.calls = 0"),
    ("lambda x: options.k * x", "pass"),
    ("imports", "pass"),
    ("guarded", "logger.info('done')"),
    ("lambda x: (2 + 0 * np.random.default_rng(7).normal()) * x", "np.random.rand()"),
    ("lambda x, seed=7: (2 + 0 * np.random.default_rng(seed).normal()) * x", "np.random.rand()"),
    ("lambda x: (2 + 0 * np.random.RandomState(7).normal()) * x", "np.random.rand()"),
    ("lambda x: (2 + 0 * random.Random(7).random()) * x", "random.random()"),
    ("lambda x: 2 * x if k else rng.normal()", "rng.normal()"),
]

#: A function that reads what cannot be compared, and a part of the reason
UNKNOWN = [
    ("lambda x: eval('k') * x", "eval"),
    ("lambda x: globals()['k'] * x", "globals"),
    ("lambda x: (1 + (sys.modules[__name__] is not None)) * x", "sys.modules"),
    ("lambda x: helper.__globals__['k'] * x", "__globals__"),
    ("lambda x: getattr(np, 'abs')(2 * x)", "numpy"),
    ("lambda x: (2 + nested['out'].exists()) * x", "exists"),
    ("lambda x, there=nested['out'].is_dir: (2 + there()) * x", "is_dir"),
    ("lambda x: (2 + getattr(nested['out'], 'exi' + spelled[:0] + 'sts')()) * x", "pathlib"),
    ("lambda x, gone=weakref.proxy(Model()): 2 * x", "function"),
    ("lambda x, own=threading.local(): getattr(own, 'k', 2) * x", "_local"),
    ("lambda x: (2 + os.path.exists('results')) * x", "exists"),
    ("lambda x: float(os.environ.get('GAIN', 2)) * x", "Environ"),
    ("lambda x: (1 + (time.time() > 0)) * x", "time.time"),
    ("lambda x: (1 + (datetime.date.today().year > 0)) * x", "today"),
    ("lambda x: (1 + (np.datetime64('now') > np.datetime64(0, 's'))) * x", "datetime64"),
    ("lambda x: float(decimal.Decimal(4) / 2) * x", "Decimal"),
    ("lambda x: (2 + len(configparser.ConfigParser().read('model.ini'))) * x", "ConfigParser"),
    ("lambda x, read=np.loadtxt: read(['2']) * x", "numpy.loadtxt"),
    ("lambda x, xp=np: xp.loadtxt(['2']) * x", "numpy.loadtxt"),
    ("lambda x, many=[2.0] * 100_000: many[len(many) - 1] * x", "items"),
]

#: A function whose every run moves state that it reads, and a part of the reason
MOVING = [
    ("anneals", "calls"),
    ("flips", "k"),
    ("warms", "model.last"),
    ("turns", "ring"),
    ("decays", "view"),
    ("aliased", "changes"),
    ("once", "space"),
    ("Stepper()", ".n"),
    ("lambda x: stack.pop() * len(stack) * x", "stack"),
    ("lambda x: next(batches) * x", "batches"),
    ("lambda x: next(numbers) * x", "numbers"),
    ("lambda x: waiting.get() * x", "waiting"),
    ("lambda x, own=optparse.Values({'rng': rng}): (own.rng.random() < 0.99) * x", "draws"),
    ("lambda x: rng.normal() * x", "rng"),
    ("lambda x: (rng.random() < 0.99) * x", "rng"),
    ("lambda x: legacy.normal() * x", "legacy"),
    ("lambda x: pythons.gauss(0, 1) * x", "pythons"),
    ("lambda x: np.random.normal() * x", "NumPy's global"),
    ("lambda x, draw=random.random: draw() * x", "module random"),
    ("lambda x: (time.time() > 0) * rng.normal() * x", "rng"),
]

#: A function whose runs differ, though nothing that can be put back has moved
UNREPEATABLE = [
    "lambda x: (np.random.default_rng().random() < 1) * x",
    "lambda x, seed=None: (np.random.default_rng(seed).random() < 1) * x",
    "lambda x: (np.random.RandomState().rand() < 1) * x",
    "lambda x, seed=None: (np.random.RandomState(seed).rand() < 1) * x",
    "lambda x: np.random.RandomState(None if k else 7).rand() * x",
    "lambda x: (random.Random().random() < 1) * x",
    "lambda x: (secrets.randbits(8) < 256) * x",
    "lambda x: (rng.spawn(1)[0].random() < 1) * x",
    "lambda x: time.perf_counter_ns() * x",
]


@functools.cache
def _compiled():
    return compile(SETUP, "<setup>", "exec")


def fresh(function):
    """The function of this text, and the namespace that it runs in."""
    namespace = {"__name__": "__main__"}
    exec(_compiled(), namespace)
    return eval(function, namespace), namespace
