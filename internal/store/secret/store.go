// Package secret owns the tenants' secrets, and the masking of their values in a script's output.
// No error from it holds a value.
//
// store.go keeps the secrets, key.go encrypts them, and rekey.go moves them from one key to the
// next, once rotation.go finds that all replicas have it. mask.go finds their values in text, and
// masker.go replaces them in a stream.
package secret

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/database"
)

const (
	// MaxValueBytes is within Linux's 128 KiB for one environment variable.
	MaxValueBytes  = 64 << 10
	maxSecrets     = 256
	maxTenantBytes = 512 << 10
)

var namePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`)

// Info describes a secret, without its value.
type Info struct {
	Name    string
	Updated time.Time
}

// Store holds every tenant's secrets. It is safe for concurrent use.
type Store struct {
	db   *database.DB
	keys Keys
	// rotation is nil unless replicas share the store.
	rotation *rotation
}

// Open returns the folder's secrets, once all are under the current key and no copy in the clear or
// under the old key is left. Keys that do not fit are fault.InvalidConfig, and change nothing.
//
// While any replica has another key, the old one stays in force: see Rotate.
func Open(ctx context.Context, folder *database.Folder, keys Keys) (*Store, error) {
	s := &Store{db: folder.Records, keys: keys}
	change := s.rekey
	if folder.Shared() {
		s.rotation = &rotation{leases: folder.Leases, lease: folder.Leases.New(keyResource(keys.Current))}
		change = s.join
	}
	if err := change(ctx); err != nil {
		return nil, err
	}
	return s, s.purge(ctx)
}

// InClear reports whether values are stored without encryption.
func (s *Store) InClear() bool { return s.keys.Current.IsZero() }

func checkName(name string) error {
	if !namePattern.MatchString(name) {
		// The name is not quoted, since NAME=value is a likely mistake.
		return fault.New(fault.InvalidArgument,
			"a secret's name is that of an environment variable: "+
				"use up to 128 letters, digits and underscores, and no digit first")
	}
	return nil
}

func checkValue(name string, value []byte) error {
	switch {
	case len(value) == 0:
		return fault.New(fault.InvalidArgument, "the value of secret %s is empty: give one, or remove the secret", name)
	case len(value) > MaxValueBytes:
		return fault.New(fault.TooLarge,
			"the value of secret %s is over %d bytes: give a shorter one", name, MaxValueBytes)
	case bytes.IndexByte(value, 0) >= 0:
		return fault.New(fault.InvalidArgument,
			"the value of secret %s has a NUL byte, which no environment variable can hold: "+
				"save text as UTF-8, and binary as base64",
			name)
	}
	return nil
}

// Set adds or replaces a secret, and overwrites the old value on disk.
func (s *Store) Set(ctx context.Context, tenant, name string, value []byte) error {
	if err := checkName(name); err != nil {
		return err
	}
	if err := checkValue(name, value); err != nil {
		return err
	}
	err := s.db.WriteFor(ctx, tenant, func(tx *database.Tx) error {
		const query = `SELECT count(*), coalesce(sum(length(value) - CASE key_id WHEN '' THEN 0 ELSE ? END), 0)
			FROM secrets WHERE tenant = ? AND name != ?`
		key, err := s.keyInForce(tx)
		if err != nil {
			return err
		}
		var others, size int
		if _, err := tx.Get([]any{&others, &size}, query, sealOverhead, tenant, name); err != nil {
			return err
		}
		if others >= maxSecrets || size+len(value) > maxTenantBytes {
			return fault.New(fault.QuotaExceeded,
				"a tenant may have %d secrets, of %d bytes in all: remove some", maxSecrets, maxTenantBytes).
				With("limit", "secrets")
		}
		sealed := key.seal(tenant, name, value)
		_, err = tx.Exec(`INSERT INTO secrets (tenant, name, key_id, value, updated) VALUES (?1, ?2, ?3, ?4, ?5)
			ON CONFLICT (tenant, name) DO UPDATE SET key_id = ?3, value = ?4, updated = ?5`,
			tenant, name, sealed.keyID, sealed.value, time.Now().UnixNano())
		return err
	})
	if err != nil {
		return fmt.Errorf("set secret: %w", err)
	}
	s.db.Scrub()
	return nil
}

// Remove removes a secret, and overwrites its value on disk.
func (s *Store) Remove(ctx context.Context, tenant, name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	removed, err := s.db.Exec(ctx, `DELETE FROM secrets WHERE tenant = ? AND name = ?`, tenant, name)
	if err != nil {
		return fmt.Errorf("remove secret: %w", err)
	}
	if removed == 0 {
		return fault.New(fault.SecretNotFound, "there is no secret %s: list the secrets to see their names", name)
	}
	s.db.Scrub()
	return nil
}

// List returns a tenant's secrets by name.
func (s *Store) List(ctx context.Context, tenant string) ([]Info, error) {
	var infos []Info
	err := s.db.Each(ctx, func(rows database.Rows) error {
		var (
			name    string
			updated int64
		)
		err := rows.Scan(&name, &updated)
		infos = append(infos, Info{Name: name, Updated: time.Unix(0, updated)})
		return err
	}, `SELECT name, updated FROM secrets WHERE tenant = ? ORDER BY name`, tenant)
	if err != nil {
		return nil, fmt.Errorf("list secrets: %w", err)
	}
	return infos, nil
}

// ForRun returns the named secrets as NAME=value pairs, and the mask for that
// run's output. A name that is not set is fault.SecretMissing. With no names it
// does no I/O, and the mask passes everything.
func (s *Store) ForRun(tenant string, names []string) (env []string, mask *Mask, err error) {
	values := make([]string, len(names))
	for i, name := range names {
		const query = `SELECT key_id, value FROM secrets WHERE tenant = ? AND name = ?`
		stored := row{tenant: tenant, name: name}
		found, err := s.db.Latest().Get([]any{&stored.keyID, &stored.value}, query, tenant, name)
		if err != nil {
			return nil, nil, fmt.Errorf("read secret: %w", err)
		}
		if !found {
			return nil, nil, fault.New(fault.SecretMissing,
				"the skill's grant names the secret %s, which is not set: "+
					"ask the operator to run `skillctl secret set %s`",
				name, name).With("secret", name)
		}
		value, err := s.keys.open(stored)
		if errors.Is(err, errOtherKey) && s.rotation != nil {
			return nil, nil, keyReplaced()
		} else if err != nil {
			return nil, nil, fault.New(fault.StoreCorrupt,
				"the secret %s %v: ask the operator to run `skillctl secret set %s`", name, err, name)
		}
		values[i] = string(value)
		env = append(env, name+"="+values[i])
	}
	return env, NewMask(values), nil
}
