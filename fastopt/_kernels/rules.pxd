# The update rules: the only copy of each method's arithmetic.
#
# A rule takes one element's gradient and pointers to its state, advances the state, and returns
# the direction d; the loop around it moves x by -lr·d. Its `prepare` runs once a step, in double,
# with t counted from 1. The table in sweeps.pyx.tp pairs them.

from libc.math cimport pow, sqrt

from fastopt._kernels.scalars cimport larger, magnitude, real, root, saturated, sign


cdef struct Rule:
    # From the method's dataclass.
    double beta1      # memory of the first moment, or momentum
    double beta2      # memory of the second moment
    double eps
    double dampening
    double decay      # Adagrad's lr_decay, NAdam's momentum_decay
    # From `prepare`.
    double m_gain
    double g_gain
    double v_gain
    double floor
    double product    # carried from step to step; starts at 1


cdef inline real average(real mean, real sample, double memory) noexcept nogil:
    return <real>memory * mean + <real>(1 - memory) * sample


cdef inline void no_prepare(Rule* r, double t) noexcept nogil:
    pass


# SGD, with heavy-ball or Nesterov momentum.

cdef inline real sgd(const Rule* r, real g) noexcept nogil:
    return g


cdef inline void momentum_prepare(Rule* r, double t) noexcept nogil:
    r.g_gain = 1 if t == 1 else 1 - r.dampening


cdef inline real momentum(const Rule* r, real g, real* m) noexcept nogil:
    m[0] = <real>r.beta1 * m[0] + <real>r.g_gain * g
    return m[0]


cdef inline real nesterov(const Rule* r, real g, real* m) noexcept nogil:
    return g + <real>r.beta1 * momentum(r, g, m)


# Adagrad (Duchi, Hazan and Singer, 2011).

cdef inline void adagrad_prepare(Rule* r, double t) noexcept nogil:
    r.g_gain = 1 / (1 + (t - 1) * r.decay)


cdef inline real adagrad(const Rule* r, real g, real* v) noexcept nogil:
    v[0] = saturated(v[0] + g * g)
    return <real>r.g_gain * g / (root(v[0]) + <real>r.eps)


# RMSprop (Tieleman and Hinton, 2012), centred as by Graves (2013).

cdef inline real rmsprop(const Rule* r, real g, real* v) noexcept nogil:
    v[0] = average(v[0], g * g, r.beta2)
    return g / (root(v[0]) + <real>r.eps)


cdef inline real centered(const Rule* r, real g, real* v, real* mean) noexcept nogil:
    v[0] = average(v[0], g * g, r.beta2)
    mean[0] = average(mean[0], g, r.beta2)
    cdef real variance = larger(<real>0, v[0] - mean[0] * mean[0])  # rounding can make it negative
    return g / (root(variance) + <real>r.eps)


cdef inline real rmsprop_momentum(const Rule* r, real g, real* m, real* v) noexcept nogil:
    return momentum(r, rmsprop(r, g, v), m)


cdef inline real centered_momentum(
    const Rule* r, real g, real* m, real* v, real* mean
) noexcept nogil:
    return momentum(r, centered(r, g, v, mean), m)


# Adadelta (Zeiler, 2012).

cdef inline real adadelta(const Rule* r, real g, real* v, real* u) noexcept nogil:
    v[0] = average(v[0], g * g, r.beta2)
    cdef real d = root(u[0] + <real>r.eps) / root(v[0] + <real>r.eps) * g
    u[0] = average(u[0], d * d, r.beta2)
    return d


# Adam (Kingma and Ba, 2015) and AMSGrad (Reddi, Kale and Kumar, 2018).

cdef inline void adam_prepare(Rule* r, double t) noexcept nogil:
    r.m_gain = 1 / (1 - pow(r.beta1, t))
    r.v_gain = 1 / sqrt(1 - pow(r.beta2, t))
    r.floor = r.eps


cdef inline void moments(const Rule* r, real g, real* m, real* v) noexcept nogil:
    m[0] = average(m[0], g, r.beta1)
    v[0] = average(v[0], g * g, r.beta2)


cdef inline real spread(const Rule* r, real v) noexcept nogil:
    """√v̂ + eps."""
    return <real>r.v_gain * root(v) + <real>r.floor


cdef inline real adam(const Rule* r, real g, real* m, real* v) noexcept nogil:
    moments(r, g, m, v)
    return <real>r.m_gain * m[0] / spread(r, v[0])


cdef inline real amsgrad(const Rule* r, real g, real* m, real* v, real* peak) noexcept nogil:
    moments(r, g, m, v)
    peak[0] = larger(peak[0], v[0])
    return <real>r.m_gain * m[0] / spread(r, peak[0])


# Adamax (Kingma and Ba, 2015).

cdef inline real adamax(const Rule* r, real g, real* m, real* u) noexcept nogil:
    m[0] = average(m[0], g, r.beta1)
    u[0] = larger(<real>r.beta2 * u[0], magnitude(g) + <real>r.eps)
    return <real>r.m_gain * m[0] / u[0]


# NAdam (Dozat, 2016).

cdef inline double nadam_momentum(const Rule* r, double t) noexcept nogil:
    return r.beta1 * (1 - 0.5 * pow(0.96, t * r.decay))


cdef inline void nadam_prepare(Rule* r, double t) noexcept nogil:
    cdef double mu = nadam_momentum(r, t), mu_next = nadam_momentum(r, t + 1)
    adam_prepare(r, t)
    r.product = r.product * mu if r.product > 1e-30 else 0  # never subnormal
    r.m_gain = mu_next / (1 - r.product * mu_next)
    r.g_gain = (1 - mu) / (1 - r.product)


cdef inline real nadam(const Rule* r, real g, real* m, real* v) noexcept nogil:
    moments(r, g, m, v)
    return (<real>r.m_gain * m[0] + <real>r.g_gain * g) / spread(r, v[0])


# RAdam (Liu et al., 2020) is `adam` with other step scalars.

cdef inline void radam_prepare(Rule* r, double t) noexcept nogil:
    cdef double forgotten = pow(r.beta2, t)
    cdef double limit = 2 / (1 - r.beta2) - 1
    cdef double rho = limit - 2 * t * forgotten / (1 - forgotten)
    adam_prepare(r, t)
    if rho > 5:
        r.m_gain *= sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho))
        r.floor *= r.v_gain  # as in PyTorch, eps is added before the bias correction
    else:  # too few samples to trust v: divide by 1
        r.v_gain = 0
        r.floor = 1


# Lion (Chen et al., 2023).

cdef inline real lion(const Rule* r, real g, real* m) noexcept nogil:
    cdef real d = sign(average(m[0], g, r.beta1))
    m[0] = average(m[0], g, r.beta2)
    return d
