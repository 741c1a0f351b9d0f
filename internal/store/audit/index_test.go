package audit

import (
	"strings"
	"testing"

	"github.com/skilld/skilld/internal/store/database"
	"github.com/skilld/skilld/test/kit/databasetest"
	"github.com/skilld/skilld/test/kit/expect"
)

// SQLite has no statistics here, so its plan for an empty table is its plan for a million rows.
func TestEachFilterHasItsIndex(t *testing.T) {
	databasetest.NeedsSQLite(t)
	db := databasetest.Open(t, t.TempDir()).Audit
	for index, filter := range map[string]Filter{
		"records_by_owner":         {},
		"records_by_user":          {User: "u"},
		"records_by_id":            {ID: "i"},
		"records_by_skill":         {Skill: "s"},
		"records_by_outcome":       {Outcome: "o"},
		"records_by_skill_outcome": {Skill: "s", Outcome: "o"},
		"records_by_session":       {Session: "s"},
		"records_by_user_session":  {User: "u", Session: "s"},
		"records_by_user_skill":    {User: "u", Skill: "s"},
		"records_by_user_outcome":  {User: "u", Outcome: "o"},
		"failures_by_owner":        {Failed: true},
		"failures_by_skill":        {Failed: true, Skill: "s"},
		"failures_by_user":         {Failed: true, User: "u"},
	} {
		for _, filter.Tenant = range []string{"acme", AllTenants} {
			for _, filter.Kind = range []Kind{KindRun, ""} {
				if filter == (Filter{Tenant: AllTenants}) {
					continue
				}
				var plan strings.Builder
				query, args := filter.newest(db, 50)
				expect.NoError(t, db.Each(t.Context(), func(rows database.Rows) error {
					var step string
					err := rows.Scan(new(int), new(int), new(int), &step)
					plan.WriteString(step + "\n")
					return err
				}, "EXPLAIN QUERY PLAN "+query, args...))
				if got := plan.String(); !strings.Contains(got, index+" (tenant=? AND") || strings.Contains(got, "SCAN records") {
					t.Errorf("%+v does not search %s:\n%s", filter, index, got)
				}
			}
		}
	}
}
