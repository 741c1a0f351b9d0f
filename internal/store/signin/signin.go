// Package signin owns the console's one-time links, and the sign-ins that they become.
//
// Neither has rights of its own. Each holds the credentials of the caller who asked for the link,
// which the gate checks again at every call. They are encrypted under a secret that only the
// browser has, so the database and its backups give nothing away.
package signin

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/database"
)

const (
	linkLifetime = 10 * time.Minute
	// Lifetime is the longest that a sign-in lasts.
	Lifetime = 12 * time.Hour

	// These count links and sign-ins together. Past either, the oldest ends.
	maxPerSubject = 100
	maxPerTenant  = 2000
)

// Credentials are how a caller came: by a token, a client certificate or the operator's socket.
type Credentials struct {
	Authorization []string `json:"authorization,omitempty"`
	Certificate   []byte   `json:"certificate,omitempty"`
	Local         bool     `json:"local,omitempty"`
	// Tenant is the only one that the caller may act for. It is empty for an operator.
	Tenant string `json:"tenant,omitempty"`
	// User and Unprivileged keep the caller from getting back what it had given up.
	User         string `json:"user,omitempty"`
	Unprivileged bool   `json:"unprivileged,omitempty"`
}

// Key is a sign-in's secret, in two halves. Either is useless alone.
type Key struct{ Path, Cookie string }

// secret is a link's or a sign-in's. Its prefix keeps one from passing for the other.
type secret string

func linkSecret(code string) secret { return secret("link " + code) }
func (k Key) secret() secret        { return secret("sign-in " + k.Path + " " + k.Cookie) }

// derive needs no salt or stretching, since a secret has at least 128 random bits.
func (s secret) derive(purpose string) []byte {
	sum := sha256.Sum256([]byte(purpose + " " + string(s)))
	return sum[:]
}

func (s secret) hash() []byte { return s.derive("hash") }

func (s secret) cipher() cipher.AEAD {
	// Neither fails with a key of this size.
	block, _ := aes.NewCipher(s.derive("key"))
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// Store holds the links and sign-ins of all replicas. It is safe for concurrent use.
type Store struct{ db *database.DB }

// New returns the folder's store.
func New(folder *database.Folder) *Store { return &Store{db: folder.Records} }

// entry is a row, decrypted.
type entry struct {
	tenant, subject string
	credentials     []byte
}

// CreateLink returns the code of a new link. subject is the caller's name in records.
func (s *Store) CreateLink(
	ctx context.Context, subject string, credentials Credentials,
) (code string, expires time.Time, err error) {
	code, expires = rand.Text(), time.Now().Add(linkLifetime)
	encoded, _ := json.Marshal(credentials) // It is encrypted before it is stored.
	err = s.db.WriteFor(ctx, credentials.Tenant, func(tx *database.Tx) error {
		return insert(tx, linkSecret(code), entry{credentials.Tenant, subject, encoded}, expires)
	})
	if err != nil {
		return "", expires, fmt.Errorf("save sign-in link: %w", err)
	}
	return code, expires, nil
}

// Redeem turns a link into a sign-in. Of all who try, on any replica, one succeeds.
func (s *Store) Redeem(ctx context.Context, code string) (Key, error) {
	link, key := linkSecret(code), Key{Path: rand.Text(), Cookie: rand.Text()}
	unknown := fault.New(fault.Unauthenticated, "this link has been used, or has expired: get a new one")
	// The link is read outside a write, so that a flood of wrong guesses does not hold up the daemon's writes.
	found, err := read(s.db.Latest(), link, unknown)
	if err != nil {
		return Key{}, err
	}
	return key, s.db.WriteFor(ctx, found.tenant, func(tx *database.Tx) error {
		removed, err := tx.Exec(`DELETE FROM sign_ins WHERE hash = ?`, link.hash())
		if err != nil {
			return fmt.Errorf("use sign-in link: %w", err)
		}
		if removed == 0 {
			return unknown
		}
		return insert(tx, key.secret(), found, time.Now().Add(Lifetime))
	})
}

// Find returns a sign-in's credentials, which may no longer be valid.
func (s *Store) Find(key Key) (credentials Credentials, _ error) {
	unknown := fault.New(fault.Unauthenticated, "the sign-in has ended: sign in again")
	found, err := read(s.db.Latest(), key.secret(), unknown)
	if err != nil {
		return credentials, err
	}
	err = json.Unmarshal(found.credentials, &credentials)
	return credentials, err
}

// End signs out.
func (s *Store) End(ctx context.Context, key Key) error {
	if _, err := s.db.Exec(ctx, `DELETE FROM sign_ins WHERE hash = ?`, key.secret().hash()); err != nil {
		return fmt.Errorf("sign out: %w", err)
	}
	return nil
}

// Prune removes the links and sign-ins that have expired.
func (s *Store) Prune(ctx context.Context) error {
	if _, err := s.db.Exec(ctx, `DELETE FROM sign_ins WHERE expires <= ?`, time.Now().UnixNano()); err != nil {
		return fmt.Errorf("remove old sign-ins: %w", err)
	}
	return nil
}

func read(from database.Querier, by secret, unknown error) (e entry, err error) {
	var sealed []byte
	found, err := from.Get([]any{&e.tenant, &e.subject, &sealed},
		`SELECT tenant, subject, sealed FROM sign_ins WHERE hash = ? AND expires > ?`, by.hash(), time.Now().UnixNano())
	if err == nil && !found {
		return e, unknown
	}
	if err == nil {
		e.credentials, err = by.cipher().Open(nil, nil, sealed, nil)
	}
	if err != nil {
		return e, fmt.Errorf("read sign-in: %w", err)
	}
	return e, nil
}

// insert also removes the tenant's entries that have expired or are too many.
func insert(tx *database.Tx, by secret, e entry, expires time.Time) error {
	now := time.Now().UnixNano()
	for _, step := range []struct {
		statement string
		args      []any
	}{
		{`DELETE FROM sign_ins WHERE tenant = ? AND expires <= ?`, []any{e.tenant, now}},
		{`DELETE FROM sign_ins WHERE hash IN (SELECT hash FROM sign_ins WHERE tenant = ? AND subject = ?
			ORDER BY created DESC LIMIT 1 OFFSET ?)`, []any{e.tenant, e.subject, maxPerSubject - 1}},
		{`DELETE FROM sign_ins WHERE hash IN (SELECT hash FROM sign_ins WHERE tenant = ?
			ORDER BY created DESC LIMIT 1 OFFSET ?)`, []any{e.tenant, maxPerTenant - 1}},
		{
			`INSERT INTO sign_ins (hash, tenant, subject, sealed, created, expires) VALUES (?, ?, ?, ?, ?, ?)`,
			[]any{by.hash(), e.tenant, e.subject, by.cipher().Seal(nil, nil, e.credentials, nil), now, expires.UnixNano()},
		},
	} {
		if _, err := tx.Exec(step.statement, step.args...); err != nil {
			return err
		}
	}
	return nil
}
