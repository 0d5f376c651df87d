//! Clusters, capacity providers and account settings.

use serde_json::json;
use stowline_apitest::{TestServer, pluck};

use crate::{INVALID, SERVICES};

#[test]
fn a_cluster_is_created_changed_and_deleted() {
    let server = TestServer::start(SERVICES);
    let insights = |value| json!([{"name": "containerInsights", "value": value}]);
    let configuration = json!({"executeCommandConfiguration": {"logging": "NONE"}});
    let created = server
        .call("CreateCluster", json!({"clusterName": "lab", "tags": json!([{"key": "a", "value": "1"}])}));
    let arn = "arn:aws:ecs:us-east-1:000000000000:cluster/lab";
    assert_eq!(
        (&created["cluster"]["clusterArn"], &created["cluster"]["settings"]),
        (&json!(arn), &insights("disabled"))
    );
    server.call("CreateCluster", json!({"clusterName": "lab", "tags": json!([{"key": "b", "value": "2"}])}));
    server.call("UpdateCluster", json!({"cluster": arn, "configuration": configuration}));
    server.call("UpdateClusterSettings", json!({"cluster": "lab", "settings": insights("enabled")}));

    let include = ["TAGS", "SETTINGS", "CONFIGURATIONS"];
    let described = server.call("DescribeClusters", json!({"clusters": ["lab", "gone"], "include": include}));
    let expected =
        [json!([{"key": "a", "value": "1"}, {"key": "b", "value": "2"}]), insights("enabled"), configuration];
    assert_eq!(
        ["tags", "settings", "configuration"].map(|member| described["clusters"][0][member].clone()),
        expected
    );
    assert_eq!(described["failures"], json!([{"arn": arn.replace("lab", "gone"), "reason": "MISSING"}]));
    assert_eq!(
        server.call("DescribeClusters", json!({"clusters": ["lab"]}))["clusters"][0]["tags"],
        json!([])
    );

    server.refuses("CreateCluster", json!({"clusterName": "a b"}), INVALID, "\"a b\"");
    server.refuses(
        "CreateCluster",
        json!({"clusterName": "half", "settings": insights("maybe")}),
        INVALID,
        "maybe",
    );
    assert_eq!(server.call("DeleteCluster", json!({"cluster": "lab"}))["cluster"]["status"], "INACTIVE");
    assert_eq!(server.all("ListClusters", json!({}), "clusterArns"), json!([arn.replace("lab", "default")]));
    server.refuses(
        "DeleteCluster",
        json!({"cluster": "lab"}),
        "ClusterNotFoundException",
        "Cluster not found.",
    );
}

#[test]
fn a_capacity_providers_cluster_is_described() {
    let server = TestServer::start(SERVICES);
    let group = json!({"autoScalingGroupArn": "web"});
    server.call(
        "CreateCapacityProvider",
        json!({"name": "own", "cluster": "lab", "autoScalingGroupProvider": group}),
    );
    server.call("UpdateCapacityProvider", json!({"name": "own", "autoScalingGroupProvider": {}}));
    let described = server.call("DescribeCapacityProviders", json!({"capacityProviders": ["own"]}));
    assert_eq!(described["capacityProviders"][0]["cluster"], "lab");
}

#[test]
fn a_principals_setting_wins_over_the_default_until_it_is_deleted() {
    let server = TestServer::start(SERVICES);
    let (name, user) = ("containerInsights", "arn:aws:iam::000000000000:user/deploy");
    let values = |effective: bool| {
        let request = json!({"name": name, "principalArn": user, "effectiveSettings": effective});
        pluck(&server.all("ListAccountSettings", request, "settings"), "value")
    };
    assert_eq!((values(true), values(false)), (json!(["disabled"]), json!([])));
    server.call("PutAccountSettingDefault", json!({"name": name, "value": "enabled"}));
    server.call("PutAccountSetting", json!({"name": name, "value": "enhanced", "principalArn": user}));
    assert_eq!((values(true), values(false)), (json!(["enhanced"]), json!(["enhanced"])));
    server.call("DeleteAccountSetting", json!({"name": name, "principalArn": user}));
    assert_eq!((values(true), values(false)), (json!(["enabled"]), json!([])));
    assert_eq!(
        server
            .all("ListAccountSettings", json!({"effectiveSettings": true}), "settings")
            .as_array()
            .unwrap()
            .len(),
        11
    );
    server.refuses("PutAccountSetting", json!({"name": name, "value": "sometimes"}), INVALID, "sometimes");
}
