// Package team owns the policy in force: the configuration file's, joined with the tenants and
// grants that are stored. It makes and removes those, and turns what runs lacked into grants to offer.
//
// rules.go joins the two, tenants.go and grants.go change what is stored, and needs.go has the offers.
package team

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/store/tenancy"
)

// maxWarnings bounds what Warnings lists.
const maxWarnings = 20

// Rules is the policy in force. The database decides: this is a copy, which Refresh checks against
// its revision. It is safe for concurrent use.
type Rules struct {
	store *tenancy.Store
	// prepare is called with each policy before it is in force.
	prepare func(*policy.Policy)
	// joining lets one join go on at a time.
	joining sync.Mutex
	current atomic.Pointer[joined]
}

// joined is one reading of the file with one of the store. It never changes.
type joined struct {
	file   *config.Config
	stored tenancy.Snapshot
	policy *policy.Policy
	// tenantProblems, by name, and grantProblems, by id, say why something that is stored is not in force.
	tenantProblems, grantProblems map[string]string
}

// OpenRules reads what is stored. Whatever no longer fits is left out, and shows in Warnings.
func OpenRules(
	ctx context.Context, store *tenancy.Store, file *config.Config, prepare func(*policy.Policy),
) (*Rules, error) {
	stored, err := store.Read(ctx)
	if err != nil {
		return nil, err
	}
	r := &Rules{store: store, prepare: prepare}
	r.publish(file, stored)
	return r, nil
}

// Policy returns the policy as of the last Refresh.
func (r *Rules) Policy() *policy.Policy { return r.current.Load().policy }

// Reload puts another configuration in force.
func (r *Rules) Reload(file *config.Config) {
	r.joining.Lock()
	defer r.joining.Unlock()
	r.publish(file, r.current.Load().stored)
}

// Refresh puts in force what this or any other replica has stored. If nothing has changed, it costs one
// look-up.
func (r *Rules) Refresh(ctx context.Context) error {
	revision, err := r.store.Revision()
	if err != nil || revision <= r.current.Load().stored.Revision {
		return err
	}
	r.joining.Lock()
	defer r.joining.Unlock()
	if revision <= r.current.Load().stored.Revision {
		return nil
	}
	// A change that is stored must come into force even if its caller has left.
	stored, err := r.store.Read(context.WithoutCancel(ctx))
	if err == nil {
		r.publish(r.current.Load().file, stored)
	}
	return err
}

func (r *Rules) publish(file *config.Config, stored tenancy.Snapshot) {
	j := &joined{
		file: file, stored: stored, policy: file.Policy,
		tenantProblems: map[string]string{}, grantProblems: map[string]string{},
	}
	j.addTenants()
	j.addGrants()
	r.prepare(j.policy)
	r.current.Store(j)
}

func (j *joined) inFile(tenant string) bool {
	_, err := j.file.Policy.Tenant(tenant)
	return err == nil
}

func (j *joined) addTenants() {
	var tenants []*policy.Tenant
	for name, stored := range j.stored.Tenants {
		switch {
		case stored.State == tenancy.Removed:
		case stored.State == tenancy.Removing:
			// A tenant of this name in the file is off too, or it would inherit the data that is not yet
			// deleted.
			j.policy = j.policy.Without(name)
			j.tenantProblems[name] = "its removal has not finished: if it stays so, run `skillctl tenant remove`"
		case j.inFile(name):
			j.tenantProblems[name] = "the file declares it too, and wins: `skillctl tenant remove` drops what is stored"
		default:
			if tenant, err := config.ParseTenant(name, stored.Settings); err != nil {
				j.tenantProblems[name] = fmt.Sprintf("it is off until `skillctl tenant set` mends it: %v", err)
			} else {
				tenants = append(tenants, tenant)
			}
		}
	}
	j.policy = j.policy.With(tenants...)
}

// addGrants puts the stored grants before the file's, the newest first, so that a new default or image applies.
func (j *joined) addGrants() {
	byTenant := map[*policy.Tenant][]policy.Grant{}
	for _, stored := range j.stored.Grants {
		tenant, absent := j.policy.Tenant(stored.Tenant)
		grant, err := config.ParseGrant(stored.ID, stored.Settings)
		switch {
		case absent != nil:
			j.grantProblems[stored.ID] = "there is no tenant " + stored.Tenant + " now"
		case err != nil:
			j.grantProblems[stored.ID] = err.Error()
		default:
			byTenant[tenant] = append(byTenant[tenant], grant)
		}
	}
	var tenants []*policy.Tenant
	for tenant, grants := range byTenant {
		granted := *tenant
		granted.Grants = append(grants, tenant.Grants...)
		tenants = append(tenants, &granted)
	}
	j.policy = j.policy.With(tenants...)
}

// Warnings says what is stored and not in force.
func (r *Rules) Warnings() (warnings []string) {
	j := r.current.Load()
	for _, name := range slices.Sorted(maps.Keys(j.tenantProblems)) {
		warnings = append(warnings, "stored tenant "+name+": "+j.tenantProblems[name])
	}
	for _, id := range slices.Sorted(maps.Keys(j.grantProblems)) {
		warnings = append(warnings, id+" is not in force: "+j.grantProblems[id])
	}
	return warnings[:min(len(warnings), maxWarnings)]
}

// Since returns when the present tenant of a name began. Older audit records are an earlier tenant's.
func (r *Rules) Since(tenant string) time.Time { return r.current.Load().stored.Tenants[tenant].Since }
