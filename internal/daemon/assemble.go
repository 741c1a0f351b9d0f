package daemon

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"path/filepath"

	"github.com/skilld/skilld/images"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/api/grpcapi"
	"github.com/skilld/skilld/internal/catalog"
	"github.com/skilld/skilld/internal/catalog/embedding"
	"github.com/skilld/skilld/internal/catalog/skillsh"
	"github.com/skilld/skilld/internal/catalog/source"
	"github.com/skilld/skilld/internal/egress/guard"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/admission"
	"github.com/skilld/skilld/internal/run/runner"
	"github.com/skilld/skilld/internal/run/session"
	"github.com/skilld/skilld/internal/skillstore"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/runs"
	"github.com/skilld/skilld/internal/store/secret"
	"github.com/skilld/skilld/internal/store/signin"
	"github.com/skilld/skilld/internal/store/tenancy"
	"github.com/skilld/skilld/internal/store/workspace"
	"github.com/skilld/skilld/internal/team"
)

// assemble builds the parts, each after those that it uses.
func (d *Daemon) assemble(ctx context.Context) (err error) {
	settings := d.started
	if err := d.loadCredentialRoots(settings); err != nil {
		return err
	}
	folder, closeStore, err := openStore(ctx, settings.DataDir, settings.Store, d.options.Log)
	if err != nil {
		return err
	}
	d.folder = folder
	d.onClose(closeStore)
	if err := d.openTelemetry(ctx); err != nil {
		return err
	}
	d.parts = grpcapi.Parts{
		Policy:    d.policy,
		Image:     cmp.Or(settings.Image, images.Runtime),
		Queue:     admission.New(d.capacity(settings), settings.Policy.Tenants()),
		Tokens:    auth.New(d.folder),
		SignIns:   signin.New(d.folder),
		Issuers:   d.openIssuers(),
		Host:      d,
		Health:    d.health,
		Telemetry: d.telemetry,
		Log:       d.options.Log,
	}
	parts := &d.parts
	if err := d.openReplicas(); err != nil {
		return err
	}
	if parts.Secrets, err = secret.Open(ctx, d.folder, settings.Store.Keys); err != nil {
		return err
	}
	d.rules, err = team.OpenRules(ctx, tenancy.New(d.folder), settings, func(next *policy.Policy) {
		parts.Queue.Configure(d.capacity(d.current.Load()), next.Tenants())
	})
	if err != nil {
		return err
	}
	if parts.Skills, err = skillstore.Open(ctx, d.folder); err != nil {
		return err
	}
	parts.Workspaces = workspace.New(d.folder)
	parts.Audit = audit.New(d.folder, audit.Retention{
		MaxAge:     settings.Audit.Retention,
		MaxRecords: settings.Audit.MaxRecords,
	})
	if parts.Runs, err = runs.Open(ctx, d.folder, parts.Audit); err != nil {
		return err
	}
	if parts.Pool, err = d.openPool(); err != nil {
		return err
	}
	if d.view, err = d.openPackages(ctx); err != nil {
		return err
	}
	if parts.Catalog, err = d.openCatalog(ctx); err != nil {
		return err
	}
	parts.Sessions = session.New(session.Parts{
		Policy: d.policy, Queue: parts.Queue, Pool: parts.Pool, Folder: d.folder, Workspaces: parts.Workspaces,
		Replicas: parts.Replicas, Log: parts.Log,
	})
	d.onClose(infallible(parts.Sessions.Close))
	parts.Runner, err = runner.New(runner.Parts{
		Policy:       d.policy,
		Gateway:      d.newGateway,
		Roots:        d.credentialRoots.Load,
		Image:        parts.Image,
		Full:         d.openFullImage(),
		HostMemory:   func() int64 { return d.current.Load().Capacity.Memory },
		Pin:          parts.Catalog.Pin,
		Environments: d.environments,
		View:         d.view,
		Admit:        parts.Queue.Admit,
		Pool:         parts.Pool,
		Workspaces:   parts.Workspaces,
		Sessions:     parts.Sessions,
		Secrets:      parts.Secrets,
		Runs:         parts.Runs,
		Audit:        parts.Audit,
		Log:          parts.Log,
		Replicas:     parts.Replicas,
		Ended:        d.runEnded,
	})
	if err != nil {
		return err
	}
	parts.Team = &team.Manager{
		Rules: d.rules, Catalog: parts.Catalog, Sessions: parts.Sessions, Workspaces: parts.Workspaces,
		Secrets: parts.Secrets, Runs: parts.Runs, Audit: parts.Audit, Replicas: parts.Replicas,
		EndCalls: func(ctx context.Context, tenant string) error { return d.api.EndCallsOf(ctx, tenant) },
	}
	if d.api, err = grpcapi.New(d.parts); err != nil {
		return err
	}
	d.onClose(infallible(d.api.Close))
	return d.keepWarm(settings.Pool.Min)
}

func (d *Daemon) openCatalog(ctx context.Context) (*catalog.Catalog, error) {
	fetch := d.started.Fetch
	roots, err := withSystemRoots(fetch.CAFile)
	if err != nil {
		return nil, fmt.Errorf("fetch.ca_file: %w", err)
	}
	options := catalog.Options{
		Store: d.parts.Skills, Policy: d.policy, TempDir: d.folder.TempDir, Log: d.options.Log,
		Admit: d.parts.Queue.Admit, Vectors: embedding.NewStore(d.folder), Shared: d.folder.Shared(),
	}
	options.Fetcher, err = source.NewFetcher(source.Options{
		TempDir: filepath.Join(d.folder.TempDir, "fetch"), Guard: d.guard(), Proxy: fetch.Proxy, RootCAs: roots,
		GitHubURL: fetch.GitHubURL, GitLabURL: fetch.GitLabURL, Timeout: fetch.Timeout,
		Hosts: func() guard.Hosts { return d.guard().Hosts },
	})
	if err != nil {
		return nil, err
	}
	if d.started.SkillsSH.Enabled {
		if options.Remote, err = d.openSkillsSH(roots); err != nil {
			return nil, err
		}
	}
	if settings := d.started.Embeddings; settings.URL != nil {
		options.Embeddings = embedding.NewClient(embedding.Options{
			URL: settings.URL, Model: settings.Model, Key: settings.Key, Timeout: settings.Timeout,
			HTTP: d.webClient(settings.Proxy, roots), Log: d.options.Log,
		})
	}
	opened, err := catalog.New(ctx, options)
	if err == nil {
		d.onClose(infallible(opened.Close))
	}
	return opened, err
}

func (d *Daemon) openSkillsSH(roots *x509.CertPool) (*skillsh.Client, error) {
	web := d.webClient(d.started.Fetch.Proxy, roots)
	remote, err := skillsh.New(skillsh.Options{BaseURL: d.started.SkillsSH.URL, HTTP: web})
	if err == nil {
		d.onClose(infallible(remote.Close))
	}
	return remote, err
}
