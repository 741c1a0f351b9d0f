package policy

import "github.com/skilld/skilld/fault"

// setter says who set a limit. A value of zero or more is an index into the grants that apply.
type setter int

const (
	setByBuiltin setter = -1 - iota
	setByOperator
	setByTenant
	setByCaller
	// setByMemory marks a disk limit that follows from the memory limit.
	setByMemory
)

// trackedLimits is a set of limits that remembers who set each.
type trackedLimits struct {
	values vector
	from   [limitCount]setter
}

func (s *trackedLimits) set(which limit, value int64, from setter) {
	s.values[which], s.from[which] = value, from
}

// override takes each limit that is set.
func (s *trackedLimits) override(limits Limits, from setter) {
	for which, value := range limits.vector() {
		if value > 0 {
			s.set(limit(which), value, from)
		}
	}
}

// narrow takes each limit that is set, and is lower than the present one.
func (s *trackedLimits) narrow(limits Limits, from setter) {
	for which, value := range limits.vector() {
		if value > 0 && value < s.values[which] {
			s.set(limit(which), value, from)
		}
	}
}

// chosenLimits is a run's limits, with the ceilings that bound them.
type chosenLimits struct {
	trackedLimits
	ceiling trackedLimits
	// lowered marks the defaults that were above their ceiling.
	lowered [limitCount]bool
}

// setLimits gives the run the limits that chooseLimits picks. After an error it keeps those that it had.
func (e *Effective) setLimits() error {
	chosen, err := e.chooseLimits()
	if err == nil {
		e.Limits = chosen.values.limits()
	}
	return err
}

// chooseLimits works out the ceilings, and then the limits within them. A default above its ceiling
// is lowered, but a request above it is refused.
func (e *Effective) chooseLimits() (chosenLimits, error) {
	var c chosenLimits
	c.ceiling.override(builtinCeiling(), setByBuiltin)
	c.ceiling.override(e.policy.ceiling.Limits, setByOperator)
	c.ceiling.narrow(e.tenant.Ceiling.Limits, setByTenant)
	c.override(builtinDefaults(), setByBuiltin)
	c.override(e.imageDefaults, setByBuiltin)
	c.override(e.policy.defaults, setByOperator)
	c.override(e.tenant.Defaults, setByTenant)
	for i := len(e.grants) - 1; i >= 0; i-- {
		c.ceiling.narrow(e.grants[i].Ceiling, setter(i))
		c.override(e.grants[i].Defaults, setter(i))
	}
	c.override(e.request.Limits, setByCaller)

	// Memory comes before disk in this loop, so it is final by then.
	for which := range limitCount {
		asked, most := c.from[which] == setByCaller, c.ceiling.values[which]
		diskFits := c.values[disk] > 0 && c.values[disk] < c.values[memory]
		if which == disk && !asked && !diskFits {
			c.set(disk, c.values[memory]/2, setByMemory)
		}
		if c.values[which] <= most {
			continue
		}
		if asked {
			return chosenLimits{}, e.overCeiling(which, &c)
		}
		c.values[which], c.lowered[which] = most, true
	}
	if c.values[disk] >= c.values[memory] {
		return chosenLimits{}, fault.New(fault.OverCeiling,
			"disk %s is not below memory %s, and a run's files count as memory: ask for less disk or more memory",
			disk.format(c.values[disk]), memory.format(c.values[memory])).
			With("limit", disk.String()).With("ceiling", "memory")
	}
	return c, nil
}

func (e *Effective) overCeiling(which limit, c *chosenLimits) error {
	most, owner := which.format(c.ceiling.values[which]), "grant"
	switch c.ceiling.from[which] {
	case setByBuiltin, setByOperator:
		owner = "operator"
	case setByTenant:
		owner = "tenant"
	default:
	}
	return fault.New(fault.OverCeiling,
		"%s %s is over the %s's ceiling of %s: ask for less, or ask the operator to raise ceiling.%s",
		which, which.format(c.values[which]), owner, most, which).
		With("limit", which.String()).With("ceiling", owner).With("maximum", most)
}
