package daemon

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/skilld/skilld/internal/egress"
	"github.com/skilld/skilld/internal/egress/packages"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/environment"
	"github.com/skilld/skilld/internal/run/needs"
	"github.com/skilld/skilld/internal/store/database"
)

// openPackages returns the view of the indexes, and adds the builds that use it to the daemon's parts.
func (d *Daemon) openPackages(ctx context.Context) (*packages.View, error) {
	parts := &d.parts
	view, err := packages.New(packages.Options{
		Dir:      filepath.Join(d.started.DataDir, "index-cache"),
		Settings: d.viewSettings,
		Host:     d.options.Installers,
		Default: func(ctx context.Context, tenant string, ecosystem needs.Ecosystem) (string, error) {
			return d.environments.DefaultIndex(ctx, tenant, parts.Image, ecosystem)
		},
	})
	if err != nil {
		return nil, err
	}
	var leases *database.Leases
	if d.folder.Shared() {
		leases = d.folder.Leases
	}
	d.environments, err = environment.New(ctx, environment.Options{
		Backend:  d.backend,
		Pool:     parts.Pool,
		Records:  d.folder.Records,
		Blobs:    d.folder.Environments,
		Leases:   leases,
		View:     view,
		Admit:    parts.Queue.Admit,
		Logger:   d.options.Log,
		Settings: d.buildSettings,
		Gateway: func() *egress.Gateway {
			// The limits on one run's traffic are not meant for a build's downloads.
			rules := d.current.Load().Dependencies.Hosts
			return egress.New(egress.Options{
				Rules:   rules,
				Guard:   d.proxiedGuard(),
				Refused: d.connectionRefused,
			})
		},
	})
	if err == nil {
		d.onClose(d.environments.Close)
	}
	return view, err
}

func (d *Daemon) viewSettings() packages.Settings {
	current := d.current.Load()
	wanted := &current.Dependencies
	byEcosystem := func(lists policy.Packages) map[needs.Ecosystem][]string {
		return map[needs.Ecosystem][]string{needs.Python: lists.Python, needs.NPM: lists.NPM}
	}
	return packages.Settings{
		Indexes: map[needs.Ecosystem]string{needs.Python: wanted.PythonIndex, needs.NPM: wanted.NPMRegistry},
		Allow:   byEcosystem(wanted.Allow), Deny: byEcosystem(wanted.Deny),
		CAFile: wanted.CAFile, Proxy: cmp.Or(current.Network.Proxy, d.started.Fetch.Proxy), Guard: d.guard(),
		CacheBytes: wanted.IndexCacheSize, DownloadBytes: wanted.DownloadLimit,
	}
}

func (d *Daemon) buildSettings() environment.Settings {
	current := d.current.Load()
	wanted := &current.Dependencies
	return environment.Settings{
		CAFile: wanted.CAFile, MaxBytes: wanted.CacheSize, Timeout: wanted.BuildTimeout,
		// On a small host, one build must not stop all runs.
		Memory: min(cmp.Or(wanted.BuildMemory, environment.DefaultMemory), current.Capacity.Memory/2),
	}
}
