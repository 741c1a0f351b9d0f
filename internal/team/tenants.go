package team

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/catalog"
	"github.com/skilld/skilld/internal/daemon/config"
	"github.com/skilld/skilld/internal/replica"
	"github.com/skilld/skilld/internal/run/session"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/runs"
	"github.com/skilld/skilld/internal/store/secret"
	"github.com/skilld/skilld/internal/store/tenancy"
	"github.com/skilld/skilld/internal/store/workspace"
)

// Manager changes the stored tenants and grants. It checks no caller's rights. All its parts but
// Replicas are required, and it is safe for concurrent use.
type Manager struct {
	*Rules
	Catalog    *catalog.Catalog
	Sessions   *session.Manager
	Workspaces *workspace.Store
	Secrets    *secret.Store
	Runs       *runs.Store
	Audit      *audit.Log
	Replicas   *replica.Group
	// EndCalls ends a tenant's calls in progress, and waits for them.
	EndCalls func(ctx context.Context, tenant string) error
}

// Tenant describes a tenant of the file or the store.
type Tenant struct {
	Name, Settings string
	Stored         bool
	// Problem says why what is stored is not in force.
	Problem string
}

// Tenants lists the tenants by name.
func (m *Manager) Tenants() (tenants []Tenant) {
	j := m.current.Load()
	for name, stored := range j.stored.Tenants {
		if stored.State != tenancy.Removed {
			tenants = append(tenants, Tenant{name, stored.Settings, true, j.tenantProblems[name]})
		}
	}
	for _, tenant := range j.file.Policy.Tenants() {
		if j.state(tenant.Name) == tenancy.Removed {
			tenants = append(tenants, Tenant{Name: tenant.Name})
		}
	}
	slices.SortFunc(tenants, func(a, b Tenant) int { return strings.Compare(a.Name, b.Name) })
	return tenants
}

// state returns a tenant's stored state. A name that was never stored counts as Removed.
func (j *joined) state(tenant string) tenancy.State {
	if stored, ok := j.stored.Tenants[tenant]; ok {
		return stored.State
	}
	return tenancy.Removed
}

// change locks a tenant against every replica, calls do with the latest rules, and then puts what do
// stored in force.
func (m *Manager) change(ctx context.Context, tenant string, do func(*joined) error) error {
	// Empty settings are always valid, so this checks only the name.
	if _, err := config.ParseTenant(tenant, ""); err != nil {
		return err
	}
	unlock, err := m.store.Lock(ctx, tenant)
	if err != nil {
		return err
	}
	defer unlock()
	if err := m.Refresh(ctx); err != nil {
		return err
	}
	if err := do(m.current.Load()); err != nil {
		return err
	}
	return m.Refresh(ctx)
}

// CreateTenant makes a tenant. With adopt it has what an earlier tenant of that name left, and
// without, it is refused if that left anything but records.
func (m *Manager) CreateTenant(ctx context.Context, name, text string, adopt bool) (Tenant, error) {
	settings, err := config.ParseSettings(text)
	if err != nil {
		return Tenant{}, err
	}
	created := tenancy.Tenant{Name: name, State: tenancy.Active, Settings: settings.String()}
	if _, err := config.ParseTenant(name, created.Settings); err != nil {
		return Tenant{}, err
	}
	return Tenant{Name: name, Settings: created.Settings, Stored: true}, m.change(ctx, name, func(j *joined) error {
		if j.inFile(name) || j.state(name) == tenancy.Active {
			return fault.New(fault.NameTaken, "there is a tenant %s already: choose another name", name)
		}
		wasRemoved := j.state(name) == tenancy.Removing
		left, err := m.store.Holdings(name)
		switch {
		case err != nil:
			return err
		case adopt && !wasRemoved:
			created.Since = j.stored.Tenants[name].Since
		case len(left) > 0 && !wasRemoved:
			return fault.New(fault.NameTaken, "an earlier tenant %s left %s: delete them with "+
				"`skillctl tenant remove %[1]s`, or take them over with --adopt", name, strings.Join(left, ", "))
		default:
			if err := m.purge(ctx, name); err != nil {
				return err
			}
			created.Since = time.Now()
		}
		return m.store.PutTenant(ctx, created)
	})
}

// UpdateTenant lays settings over a stored tenant's.
func (m *Manager) UpdateTenant(ctx context.Context, name, text string) (updated Tenant, err error) {
	over, err := config.ParseSettings(text)
	if err != nil {
		return Tenant{}, err
	}
	err = m.change(ctx, name, func(j *joined) error {
		if j.inFile(name) {
			return declaredInFile(name)
		}
		if j.state(name) != tenancy.Active {
			return noTenant(name)
		}
		stored := j.stored.Tenants[name]
		settings, err := config.ParseSettings(stored.Settings)
		if err != nil {
			return err
		}
		stored.Settings = settings.Merge(over).String()
		if _, err := config.ParseTenant(name, stored.Settings); err != nil {
			return err
		}
		updated = Tenant{Name: name, Settings: stored.Settings, Stored: true}
		return m.store.PutTenant(ctx, stored)
	})
	return updated, err
}

// RemoveTenant deletes a tenant with all that it has, but for its audit records. Of a stored tenant
// that the file declares too, it drops only the settings.
func (m *Manager) RemoveTenant(ctx context.Context, name string) error {
	return m.change(ctx, name, func(j *joined) error {
		left, err := m.store.Holdings(name)
		switch state := j.state(name); {
		case err != nil:
			return err
		case state == tenancy.Active && j.inFile(name):
			return m.store.PutTenant(ctx, tenancy.Tenant{Name: name, State: tenancy.Removed, Since: m.Since(name)})
		case state == tenancy.Removed && j.inFile(name):
			return declaredInFile(name)
		case state == tenancy.Removed && len(left) == 0:
			return noTenant(name)
		}
		if err := errors.Join(m.store.Revoke(ctx, name), m.Refresh(ctx)); err != nil {
			return err
		}
		return m.finishRemoval(ctx, name)
	})
}

// FinishRemovals finishes those that a crash, an error or a caller's leaving cut short.
func (m *Manager) FinishRemovals(ctx context.Context) (err error) {
	for name, stored := range m.current.Load().stored.Tenants {
		if stored.State != tenancy.Removing {
			continue
		}
		err = errors.Join(err, m.change(ctx, name, func(j *joined) error {
			if j.state(name) != tenancy.Removing {
				return nil
			}
			return m.finishRemoval(ctx, name)
		}))
	}
	return err
}

func (m *Manager) finishRemoval(ctx context.Context, name string) error {
	// This replica's calls go first, so that they end even if another does not answer.
	if err := errors.Join(m.EndCalls(ctx, name), endCallsTopic.Insist(ctx, m.Replicas, name)); err != nil {
		return err
	}
	if err := m.purge(ctx, name); err != nil {
		return err
	}
	return m.store.PutTenant(ctx, tenancy.Tenant{Name: name, State: tenancy.Removed, Since: time.Now()})
}

// purge deletes all that a tenant has. New calls must already be unable to act as it. The order matters: a
// step may write something that a later one removes.
func (m *Manager) purge(ctx context.Context, name string) error {
	for _, step := range []func(context.Context, string) error{
		m.EndCalls, m.store.Revoke, m.stopSessions,
		m.Workspaces.RemoveTenant, m.Catalog.RemoveTenant, m.Runs.RemoveTenant, m.Audit.ForgetActivity,
	} {
		if err := step(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

func (m *Manager) stopSessions(ctx context.Context, tenant string) error {
	sessions, err := m.Sessions.List(ctx, auth.Identity{Tenant: tenant})
	for i := 0; i < len(sessions) && err == nil; i++ {
		_, err = m.Sessions.Stop(ctx, auth.Identity{Tenant: tenant, User: sessions[i].User}, sessions[i].Name)
	}
	return err
}

func declaredInFile(name string) error {
	return fault.New(fault.PolicyDenied, "tenant %s is built in or in the configuration file: change it there", name)
}

func noTenant(name string) error {
	return fault.New(fault.TenantNotFound, "there is no tenant %s: `skillctl tenant list` shows them", name)
}
