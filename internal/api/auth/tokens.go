package auth

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/database"
)

const (
	// tokenPrefix lets people and secret scanners recognise a token.
	tokenPrefix = "skilld_"
	idPrefix    = "tok_"
	idLength    = 16

	defaultLifetime = 90 * 24 * time.Hour
	maxLifetime     = 10 * 366 * 24 * time.Hour
	maxLabelBytes   = 256
	maxTokens       = 1000
)

// Token describes a bearer token, without its value.
type Token struct {
	ID      string
	Tenant  string
	User    string
	Label   string
	Scopes  Scopes
	Created time.Time
	Expires time.Time
}

// Request asks for a token. Zero values mean no user, the default scopes and 90 days.
type Request struct {
	Tenant   string
	User     string
	Label    string
	Scopes   Scopes
	Lifetime time.Duration
}

// Granted returns the scopes that the token would have.
func (r Request) Granted() Scopes {
	if r.User != "" {
		return cmp.Or(r.Scopes, UserScopes)
	}
	return cmp.Or(r.Scopes, DefaultScopes)
}

// Tokens holds every tenant's tokens. It is safe for concurrent use.
type Tokens struct {
	db *database.DB

	mu sync.Mutex
	// calls are those in progress in this process. Revoke ends them at once, and others notice at their next poll.
	calls map[*activeCall]struct{}
	// stopPolling is set while there are calls. One poll serves them all, since each open MCP session has one.
	stopPolling func()
	// unsaved has the ids of tokens that were revoked when the database could not be written, as on a
	// full disk. It can only refuse a token, and never let one in.
	unsaved map[string]bool
}

type activeCall struct {
	tokenID string
	cancel  context.CancelCauseFunc
}

// New returns the folder's tokens.
func New(folder *database.Folder) *Tokens {
	return &Tokens{db: folder.Records, calls: map[*activeCall]struct{}{}, unsaved: map[string]bool{}}
}

const selectTokens = `SELECT id, tenant, end_user, label, scopes, created, expires FROM tokens`

// tokenRow is a row of selectTokens.
type tokenRow struct {
	id, tenant, user, label, scopes string
	created, expires                int64
}

func (r *tokenRow) targets() []any {
	return []any{&r.id, &r.tenant, &r.user, &r.label, &r.scopes, &r.created, &r.expires}
}

func (r *tokenRow) token() (Token, error) {
	scopes, err := ParseScopes(strings.Fields(r.scopes))
	return Token{
		ID: r.id, Tenant: r.tenant, User: r.user, Label: r.label, Scopes: scopes,
		Created: time.Unix(0, r.created), Expires: time.Unix(0, r.expires),
	}, err
}

// Authenticate returns the identity that a token gives, and a context for the
// call. That context ends with the cause fault.Unauthenticated when the token
// expires or is revoked: within database.PollInterval, if on another handle.
// Call done when the call is over.
func (t *Tokens) Authenticate(ctx context.Context, value string) (_ context.Context, _ Identity, done func(), _ error) {
	hash := sha256.Sum256([]byte(strings.TrimSpace(value)))
	var row tokenRow
	found, err := t.db.Latest().Get(row.targets(), selectTokens+` WHERE hash = ?`, hash[:])
	token, scopesErr := row.token()
	t.mu.Lock()
	defer t.mu.Unlock()
	left := time.Until(token.Expires)
	switch {
	case err != nil || scopesErr != nil:
		return nil, Identity{}, nil, fmt.Errorf("read token: %w", cmp.Or(err, scopesErr))
	case !found || t.unsaved[token.ID]:
		return nil, Identity{}, nil, refuse("is unknown or revoked")
	case left <= 0:
		return nil, Identity{}, nil, refuse("has expired")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	call := &activeCall{token.ID, cancel}
	if t.calls[call] = struct{}{}; t.stopPolling == nil {
		t.stopPolling = database.Poll(t.endRevoked)
	}
	expiry := time.AfterFunc(left, func() { cancel(refuse("has expired")) })
	done = func() {
		expiry.Stop()
		cancel(nil)
		t.mu.Lock()
		defer t.mu.Unlock()
		if delete(t.calls, call); len(t.calls) == 0 && t.stopPolling != nil {
			t.stopPolling()
			t.stopPolling = nil
		}
	}
	return ctx, Identity{Tenant: token.Tenant, User: token.User, Scopes: token.Scopes, Subject: token.ID}, done, nil
}

// endRevoked ends the calls whose tokens another replica has revoked.
func (t *Tokens) endRevoked() {
	byToken := map[string][]*activeCall{}
	t.mu.Lock()
	for call := range t.calls {
		byToken[call.tokenID] = append(byToken[call.tokenID], call)
	}
	t.mu.Unlock()
	ids, _ := json.Marshal(slices.AppendSeq([]string{}, maps.Keys(byToken))) // It cannot fail for strings.
	used := t.db.Dialect(`json_each(?)`, `json_array_elements_text(?::text::json)`)
	// After an error the next poll asks again.
	_ = t.db.Each(context.Background(), func(rows database.Rows) error {
		var id string
		err := rows.Scan(&id)
		for _, call := range byToken[id] {
			call.cancel(refuse("was revoked"))
		}
		return err
	}, `SELECT value FROM `+used+` WHERE NOT EXISTS (SELECT 1 FROM tokens WHERE tokens.id = value)`, string(ids))
}

func refuse(why string) error {
	return fault.New(fault.Unauthenticated, "the token %s: ask the operator for a new one", why)
}

func (r Request) check() error {
	switch {
	case r.Tenant == "" || r.Tenant == AllTenants:
		return fault.New(fault.InvalidArgument, "a token needs a tenant: name one")
	case r.Lifetime < 0 || r.Lifetime > maxLifetime:
		return fault.New(fault.InvalidArgument, "a token's lifetime must be positive and at most 10 years")
	case len(r.Label) > maxLabelBytes || !utf8.ValidString(r.Label) || strings.ContainsFunc(r.Label, unicode.IsControl):
		return fault.New(fault.InvalidArgument, "a token's label must be one line of at most %d bytes", maxLabelBytes)
	case r.User != "" && r.Scopes.Has(Admin):
		return fault.New(fault.InvalidArgument, "a user's token cannot have the scope admin: leave out one of the two")
	case r.User != "":
		return CheckUser(r.User)
	}
	return nil
}

// Create makes a token and returns its value, which is not kept. It also
// forgets the tenant's expired tokens.
func (t *Tokens) Create(ctx context.Context, request Request) (value string, _ Token, _ error) {
	if err := request.check(); err != nil {
		return "", Token{}, err
	}
	// Without a monotonic reading, expiry follows the wall clock across a suspend.
	now := time.Now().Round(0)
	value = tokenPrefix + strings.ToLower(rand.Text()+rand.Text())
	// A token has 256 random bits, so a fast unsalted hash gives nothing away.
	hash := sha256.Sum256([]byte(value))
	token := Token{
		ID:      idPrefix + strings.ToLower(rand.Text()[:idLength]),
		Tenant:  request.Tenant,
		User:    request.User,
		Label:   request.Label,
		Scopes:  request.Granted(),
		Created: now,
		Expires: now.Add(cmp.Or(request.Lifetime, defaultLifetime)),
	}
	err := t.db.WriteFor(ctx, token.Tenant, func(tx *database.Tx) error {
		const removeExpired = `DELETE FROM tokens WHERE tenant = ? AND expires <= ?`
		if _, err := tx.Exec(removeExpired, token.Tenant, now.UnixNano()); err != nil {
			return err
		}
		var count int
		if _, err := tx.Get([]any{&count}, `SELECT count(*) FROM tokens WHERE tenant = ?`, token.Tenant); err != nil {
			return err
		}
		if count >= maxTokens {
			return fault.New(fault.QuotaExceeded, "the tenant has %d tokens: revoke some", maxTokens).
				With("limit", "tokens")
		}
		scopes := strings.Join(token.Scopes.Names(), " ")
		_, err := tx.Exec(`INSERT INTO tokens (id, hash, tenant, end_user, label, scopes, created, expires)
			VALUES (?, ?, ?, ?, ?, ?, ?, ?)`,
			token.ID, hash[:], token.Tenant, token.User, token.Label, scopes, now.UnixNano(), token.Expires.UnixNano())
		return err
	})
	if err != nil {
		return "", Token{}, fmt.Errorf("save token: %w", err)
	}
	return value, token, nil
}

// AllTenants stands for every tenant in List and Revoke. It is no tenant's name.
const AllTenants = "*"

// List returns a tenant's tokens, the oldest first.
func (t *Tokens) List(ctx context.Context, tenant string) ([]Token, error) {
	var tokens []Token
	err := t.db.Each(ctx, func(rows database.Rows) error {
		var row tokenRow
		if err := rows.Scan(row.targets()...); err != nil {
			return err
		}
		token, err := row.token()
		tokens = append(tokens, token)
		return err
	}, selectTokens+` WHERE ? IN (tenant, ?) ORDER BY created, id`, tenant, AllTenants)
	if err != nil {
		return nil, fmt.Errorf("list tokens: %w", err)
	}
	return tokens, nil
}

// Revoke ends a token and its calls in progress, and returns what it was. If
// that cannot be saved, this handle still refuses the token until it closes,
// and lists it so that it can be revoked again.
func (t *Tokens) Revoke(ctx context.Context, tenant, id string) (Token, error) {
	var row tokenRow
	const query = selectTokens + ` WHERE id = ? AND ? IN (tenant, ?)`
	found, err := t.db.Latest().Get(row.targets(), query, id, tenant, AllTenants)
	if err != nil {
		return Token{}, fmt.Errorf("read token: %w", err)
	}
	if !found {
		// The id is not quoted, since it may be a token pasted by mistake.
		return Token{}, fault.New(fault.TokenNotFound,
			"there is no token with that id: list the tokens, and give an id that starts with %q", idPrefix)
	}
	// A caller that gives up must not leave the token half revoked.
	_, err = t.db.Exec(context.WithoutCancel(ctx), `DELETE FROM tokens WHERE id = ?`, id)
	t.mu.Lock()
	defer t.mu.Unlock()
	for call := range t.calls {
		if call.tokenID == id {
			call.cancel(refuse("was revoked"))
		}
	}
	if err != nil {
		t.unsaved[id] = true
		return Token{}, fmt.Errorf("save revocation: %w", err)
	}
	delete(t.unsaved, id)
	return row.token()
}
