BEGIN TRANSACTION;
CREATE TABLE events (
    id INTEGER PRIMARY KEY, type TEXT NOT NULL, time REAL NOT NULL, parent INTEGER, duration REAL, hint TEXT,
    pid INTEGER, ppid INTEGER, host_pid INTEGER, argv TEXT NOT NULL, cwd TEXT, exit_code INTEGER,
    target TEXT, verdict TEXT
);
INSERT INTO "events" VALUES(1,'exec',1.798188299581422329e+09,NULL,5.76896396700021796277e+00,NULL,3,0,18285,'["bash","-c","set -e\nsave() { mkdir -p \"$(dirname \"$1\")\"; echo \"${2-$1}\" >\"$1\"; git add \"$1\"; git commit -qm \"$1\"; }\nset +e\nreport() { printf ''\\033]7501;state=%s\\033\\\\'' \"$1\"; }\nreport idle\nwhile IFS= read -r line; do\n  report working\n  case $line in \"do \"*) eval \"${line#do }\";; *) echo \"heard: $line\";; esac\n  report done\ndone\n"]','/home/user/.local/share/agentdeck/worktrees/shop-ab01345d/refunds',129,NULL,NULL);
INSERT INTO "events" VALUES(2,'exec',1.79818830023926210402e+09,1,6.37092199986000196076e-03,NULL,4,3,18492,'["dirname","a"]','/home/user/.local/share/agentdeck/worktrees/shop-ab01345d/refunds',0,NULL,NULL);
INSERT INTO "events" VALUES(3,'exec',1.79818830025994539256e+09,1,8.0208350000248174183e-03,NULL,5,3,18493,'["mkdir","-p","."]','/home/user/.local/share/agentdeck/worktrees/shop-ab01345d/refunds',0,NULL,NULL);
INSERT INTO "events" VALUES(4,'exec',1.79818830027596831318e+09,1,2.04492309999295684974e-02,NULL,6,3,18497,'["git","add","a"]','/home/user/.local/share/agentdeck/worktrees/shop-ab01345d/refunds',0,NULL,NULL);
INSERT INTO "events" VALUES(5,'exec',1.79818830030433964733e+09,1,2.03688599999622965697e-02,NULL,7,3,18503,'["git","commit","-qm","a"]','/home/user/.local/share/agentdeck/worktrees/shop-ab01345d/refunds',0,NULL,NULL);
INSERT INTO "events" VALUES(6,'exec',1.79818830100891900065e+09,1,0.632191020999926,NULL,8,3,18739,'["cat","/home/user/docs/note"]','/home/user/.local/share/agentdeck/worktrees/shop-ab01345d/refunds',0,NULL,NULL);
INSERT INTO "events" VALUES(7,'read',1.79818830102524876597e+09,6,6.1025322800014691893e-01,'the user allowed /home/user/docs/note',NULL,NULL,NULL,'[]',NULL,NULL,'/home/user/docs/note','allowed');
INSERT INTO "events" VALUES(8,'exec',1.79818830164655661585e+09,1,1.80711654600008841953e+00,NULL,9,3,18903,'["curl","-s","http://docs.example.test/"]','/home/user/.local/share/agentdeck/worktrees/shop-ab01345d/refunds',0,NULL,NULL);
INSERT INTO "events" VALUES(9,'network',1.79818830171830582615e+09,8,1.72619892299962884862e+00,'the user denied docs.example.test:80',NULL,NULL,NULL,'[]',NULL,NULL,'docs.example.test:80','denied');
INSERT INTO "events" VALUES(10,'exec',1.79818830403589630128e+09,NULL,9.45624799987854203209e-03,NULL,10,0,19397,'["/bin/sh","-c","echo ok"]','/home/user/.local/share/agentdeck/worktrees/shop-ab01345d/refunds',0,NULL,NULL);
CREATE INDEX events_by_parent ON events (parent);
CREATE INDEX decisions ON events (id) WHERE type != 'exec';
CREATE INDEX unfinished ON events (id) WHERE duration IS NULL;
CREATE INDEX failures ON events (id) WHERE exit_code != 0;
COMMIT;
PRAGMA user_version = 1;
