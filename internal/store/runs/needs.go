package runs

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"github.com/skilld/skilld/fault"
	"github.com/skilld/skilld/internal/store/audit"
	"github.com/skilld/skilld/internal/store/database"
)

const (
	// A script chooses its needs, so one skill has a bound of its own and cannot push out the others'.
	maxSkillNeeds  = 50
	maxTenantNeeds = 500
	maxRunNeeds    = 20
	needLifetime   = 30 * 24 * time.Hour
)

// LackKind is a kind of thing that a run can lack. The values are stored, and are those of the API.
type LackKind string

// The kinds.
const (
	Host    LackKind = "host"
	Secret  LackKind = "secret"
	Package LackKind = "package"
	Program LackKind = "program"
	Limit   LackKind = "limit"
)

// Lack is something that a run lacked. Its name comes from the script.
type Lack struct {
	Kind LackKind `json:"kind"`
	Name string   `json:"name"`
	// Value is a host's port, which is zero if its name was refused, or the limit that was reached.
	Value   int64 `json:"value,omitempty"`
	OwnCode bool  `json:"own_code,omitempty"`
	// Ecosystem and Requirement name the well-known package that has it, if there is one.
	Ecosystem   string `json:"ecosystem,omitempty"`
	Requirement string `json:"requirement,omitempty"`
	// Granted means that the run had a grant for it, which did not help.
	Granted bool `json:"granted,omitempty"`
	// Why is what the run's caller was told.
	Why string `json:"why,omitempty"`
}

// Need counts the runs of one version that had the same lack.
type Need struct {
	Lack
	ID, Tenant, Skill, Digest string
	Count                     int64
	// Run is the last of them, which ended at Seen.
	Run  string
	Seen time.Time
}

// countNeeds adds a run's lacks. At a bound, those that were seen longest ago go.
func countNeeds(tx *database.Tx, run *audit.Record, lacks []Lack) error {
	added := false
	for _, lack := range lacks[:min(len(lacks), maxRunNeeds)] {
		encoded, _ := json.Marshal(lack) // Plain values cannot fail.
		// The id covers all that a grant is made from. It is too long for a script to find two with one id.
		lack.Why = ""
		hash := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %#v", run.Tenant, run.Skill, run.Digest, lack))
		var count int64
		_, err := tx.Get([]any{&count}, `INSERT INTO needs (id, tenant, skill, digest, lack, count, run, seen)
			VALUES (?, ?, ?, ?, ?, 1, ?, ?) ON CONFLICT (id) DO UPDATE
			SET lack = excluded.lack, count = needs.count + 1, run = excluded.run, seen = excluded.seen RETURNING count`,
			fmt.Sprintf("need_%x", hash[:12]), run.Tenant, run.Skill, run.Digest, string(encoded), run.ID,
			time.Now().UnixNano())
		if err != nil {
			return err
		}
		added = added || count == 1
	}
	if !added {
		return nil
	}
	_, err := tx.Exec(`DELETE FROM needs WHERE tenant = ?1 AND skill = ?2 AND id NOT IN
		(SELECT id FROM needs WHERE tenant = ?1 AND skill = ?2 ORDER BY seen DESC LIMIT ?3)`,
		run.Tenant, run.Skill, maxSkillNeeds)
	if err == nil {
		_, err = tx.Exec(`DELETE FROM needs WHERE tenant = ?1 AND id NOT IN
			(SELECT id FROM needs WHERE tenant = ?1 ORDER BY seen DESC LIMIT ?2)`, run.Tenant, maxTenantNeeds)
	}
	return err
}

// Needs returns the needs of a tenant or of audit.AllTenants, in no order. With an id it returns that one.
func (s *Store) Needs(ctx context.Context, tenant, id string) (needs []Need, err error) {
	err = s.db.Search(ctx, func(rows database.Rows) error {
		var (
			n    Need
			lack []byte
			seen int64
		)
		if err := rows.Scan(&n.ID, &n.Tenant, &n.Skill, &n.Digest, &lack, &n.Count, &n.Run, &seen); err != nil {
			return err
		}
		n.Seen = time.Unix(0, seen)
		err := json.Unmarshal(lack, &n.Lack)
		needs = append(needs, n)
		return err
	}, `SELECT id, tenant, skill, digest, lack, count, run, seen FROM needs WHERE ? IN (tenant, ?) AND ? IN (id, '')`,
		tenant, audit.AllTenants, id)
	switch {
	case err != nil:
		return nil, fmt.Errorf("list needs: %w", err)
	case id != "" && len(needs) == 0:
		return nil, noNeed()
	}
	return needs, nil
}

// DismissNeed removes a need of a tenant or of audit.AllTenants, and returns whose it was.
func (s *Store) DismissNeed(ctx context.Context, tenant, id string) (owner string, err error) {
	err = s.db.WriteFor(ctx, tenant, func(tx *database.Tx) error {
		found, err := tx.Get([]any{&owner}, `DELETE FROM needs WHERE id = ? AND ? IN (tenant, ?) RETURNING tenant`,
			id, tenant, audit.AllTenants)
		if err == nil && !found {
			err = noNeed()
		}
		return err
	})
	return owner, err
}

func noNeed() error {
	return fault.New(fault.NeedNotFound, "there is no need with that id: `skillctl needs` lists them")
}
