package pgurl

import (
	"strings"
	"testing"
)

func TestAnotherProgramsURLIsRefusedAndNotRepeated(t *testing.T) {
	for _, text := range []string{
		"",
		"jdbc:postgresql://db/shop?user=u&password=sesame",
		"postgresql+psycopg2://u:sesame@db/shop?sslmode=require",
		"Postgres://u:sesame@db/shop?sslmode=require",
		" postgres://u:sesame@db/shop?sslmode=require",
		"u:sesame@tcp(db:3306)/shop?tls=true",
	} {
		if _, err := Parse("the URL", text); err == nil || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestAPasswordThatIsNotEncodedIsRefusedAndNotRepeated(t *testing.T) {
	for _, text := range []string{
		"postgres://u:a@sesame@db/shop",
		"postgres://u:12/sesame@db/shop",
		"postgres://u%40corp:a@sesame@db/shop",
		"postgres://u%40corp:12/sesame@db/shop",
		"host=u:sesame@db",
	} {
		if _, err := Parse("the URL", text); err == nil || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestURLsAndKeywordStringsAreRead(t *testing.T) {
	for _, text := range []string{
		"postgres://u:a%3A%2F%2Fb@db/shop?sslmode=disable",
		"postgresql://u@db/shop?password=a://b",
		"postgres://u%40corp@db/shop?password=a://b&application_name=a@b",
		"password=a://b host=db dbname=shop",
	} {
		config, err := Parse("the URL", text)
		if err != nil || config.Host != "db" || config.Database != "shop" || config.Password != "a://b" {
			t.Errorf("%q was misread: %v", text, err)
		}
	}
}
