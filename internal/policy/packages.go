package policy

// PackageMode says when a tenant's runs may get packages that the image lacks.
type PackageMode string

// The modes, from the strictest.
const (
	// PackagesNone allows only what the image has.
	PackagesNone PackageMode = "none"
	// PackagesAhead builds what a skill needs before its run.
	PackagesAhead PackageMode = "ahead"
	// PackagesLive also lets a run install for itself.
	PackagesLive PackageMode = "live"
)

func defaultPackageMode(tenant string) PackageMode {
	if tenant == DefaultTenant {
		return PackagesLive
	}
	return PackagesAhead
}

// OwnCodePackageMode returns the mode of the caller's own code with the same skill, which is never locked.
func (e *Effective) OwnCodePackageMode() PackageMode {
	own := *e
	own.Locked = false
	own.choosePackageMode()
	return own.PackageMode
}

// choosePackageMode narrows the tenant's mode for this run. A live run can leak data in the names
// that it asks the index for, so a run that must not leak is never live.
func (e *Effective) choosePackageMode() {
	deniesNetwork := func(c *Ceiling) bool { return c.Network != nil && len(c.Network) == 0 }
	e.PackageMode = e.tenant.Packages
	switch {
	case e.PackageMode != PackagesLive:
		e.NotLive = "tenant " + e.tenant.Name + " has packages: " + string(e.PackageMode)
		return
	case e.Locked:
		e.NotLive = "the run has network or secrets"
	case e.request.NoNetwork:
		e.NotLive = "the caller asked for no network"
	case deniesNetwork(&e.policy.ceiling) || deniesNetwork(&e.tenant.Ceiling):
		e.NotLive = "a ceiling allows no network"
	default:
		return
	}
	e.PackageMode = PackagesAhead
}
