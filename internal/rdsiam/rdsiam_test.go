package rdsiam

import (
	"net/url"
	"strings"
	"testing"
)

func TestATokenIsSignedForTheRegionInTheHostsName(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_ACCESS_KEY_ID", "the-key")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "the-secret")
	t.Setenv("AWS_REGION", "us-west-2")
	for endpoint, region := range map[string]string{
		"shop.c1a2b3.eu-north-1.rds.amazonaws.com:5432":        "eu-north-1",
		"shop.cluster-c1a2b3.sa-east-1.rds.amazonaws.com:3306": "sa-east-1",
		"db.example.com:5432":                                  "us-west-2",
	} {
		login, err := New(Method, endpoint, "varve")
		if err != nil {
			t.Fatal(err)
		}
		token, err := login.Password(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		signed, err := url.Parse("https://" + token)
		if err != nil {
			t.Fatal(err)
		}
		scope := signed.Query().Get("X-Amz-Credential")
		if signed.Host != endpoint || !strings.HasSuffix(scope, "/"+region+"/rds-db/aws4_request") {
			t.Errorf("the token for %s is for %s, with the scope %s", endpoint, signed.Host, scope)
		}
	}
}
