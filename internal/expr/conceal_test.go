package expr

import (
	"strings"
	"testing"

	"github.com/varve-cdc/varve/record"
)

func TestTheStringsOfAnExpressionThatHashesAreConcealed(t *testing.T) {
	for text, want := range map[string]string{
		`hmac_sha256(e, 'it''s secret') AS h`:   `hmac_sha256(e, '***') AS h`,
		`SHA256 ("o'clock" || 'secret')`:        `SHA256 ("o'clock" || '***')`,
		`try_md5(e /* Bo's */ || 'secret', 'se`: `try_md5(e /* Bo's */ || '***', '***'`,
		`md5(e || X'00ff') -- Bo's`:             `md5(e || X'***') -- Bo's`,
		`body LIKE '%md5(%'`:                    `body LIKE '***'`,
		`name = 'Natasha (sales)'`:              `name = 'Natasha (sales)'`,
		`status = 'paid'`:                       `status = 'paid'`,
	} {
		if got := Conceal(text); got != want {
			t.Errorf("%s is shown as %s, want %s", text, got, want)
		}
	}
	for _, text := range []string{`hmac_sha256(e, 'secret'`, `md5('secret') +`, `md5(e || 'secret`} {
		if err := Check(text); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gives %v", text, err)
		}
	}
}

func TestAnErrorDoesNotQuoteAStringOfAnExpressionThatHashes(t *testing.T) {
	columns := []record.Column{{Name: "id", Type: bigintType()}}
	for _, text := range []string{
		`hmac_sha256((id) 'secret')`,
		`hmac_sha256((id) 'it''s secret')`,
		`sha256(' secret ' + id)`,
		`sha256(id * 'secret` + strings.Repeat("x", 100) + `')`,
		`sha256(CAST('a "secret"' AS uuid))`,
		`hmac_sha256(id, X'secret')`,
	} {
		if _, err := Compile(text, columns); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gives %v", text, err)
		}
	}
	if _, err := Compile(`hmac_sha256(emial, 'secret')`, columns); err == nil ||
		!strings.Contains(err.Error(), `no column "emial"`) {
		t.Errorf("a mistyped column gives %v", err)
	}
}
